# A rehearsal of four zones on two hosts. From this folder:
#   marl bundle four-zone hosts.toml --out site
#   MARL_USER=$(id -u):$(id -g) docker compose up --build
name: marl-lqr

x-common: &common
  image: marl-lqr
  pull_policy: never
  # A secret key is readable by its owner alone, so the containers run as that user.
  user: ${MARL_USER:-1000:1000}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 60s
  logging:
    driver: local

services:
  plant:
    <<: *common
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [plant, /bundle]
    volumes: ["./site/plant:/bundle:ro"]
  north:
    <<: *common
    command: [agent, /bundle]
    volumes: ["./site/north:/bundle"]
  south:
    <<: *common
    command: [agent, /bundle]
    volumes: ["./site/south:/bundle"]
  # docker compose run --rm operator status /bundle
  operator:
    <<: *common
    profiles: [operator]
    restart: "no"
    command: [status, /bundle]
    volumes: ["./site/operator:/bundle:ro"]
