"""The learning methods, by the name that a scenario gives them."""

from pkgutil import resolve_name

from marl.core.learner import Method

DEFAULT_METHOD = "local-models"

METHODS = {
    "local-models": "marl.learners.local_models:LocalModels",
    "local-q": "marl.learners.local_q:LocalQ",
    "optimal-start": "marl.learners.optimal_start:OptimalStart",
    "zodpo": "marl.learners.zodpo:Zodpo",
    "slope-tracking": "marl.learners.slope_tracking:SlopeTracking",
    "zfo": "marl.learners.zfo:Zfo",
    "actor-critic": "marl.learners.actor_critic:ActorCritic",
    "independent": "marl.learners.independent:Independent",
    "indirect": "marl.baselines.indirect:Indirect",
    "spsa": "marl.baselines.spsa:Spsa",
}
# Known by name, so that a stored run can be marked without loading its method.
CENTRALISED = [name for name, home in METHODS.items() if home.startswith("marl.baselines.")]


def marked(method: str) -> str:
    """A method's name as it is shown beside others."""
    return f"{method} (centralised)" if method in CENTRALISED else method


def method_class(name: str) -> type[Method]:
    """The class of a built-in method, or of a user's own, named as "module:Class"."""
    if name not in METHODS and ":" not in name:
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    try:
        found = resolve_name(METHODS.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load method {name!r}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise ValueError(f"{name!r} is not a subclass of marl.core.learner.Method")
    return found
