# Build from the repository's root: docker build -f deploy/Dockerfile -t marl-lqr .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/marl && /opt/marl/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/marl /opt/marl
ENV PATH=/opt/marl/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 10001:10001
ENTRYPOINT ["marl"]
CMD ["--help"]
