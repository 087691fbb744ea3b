"""A deployment's job variables: those of the settings, laid over those that were set on the server."""

import difflib

from prefect.client.schemas.objects import WorkPool

from shardmill.deployments.pools import Variables, accepted_variables, clearing, gpu_request
from shardmill.errors import ConfigError
from shardmill.schema.settings import DeploySettings

HEARTBEAT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}
_OURS = "set_by_shardmill"
"""Lists what the last `deploy` set. Without it, a variable that left the config would pass for the server's."""


def check_variables(settings: DeploySettings, pool: WorkPool, training_pool: WorkPool) -> None:
    """Refuse the settings that would have no effect on these pools."""
    if settings.image and "image" not in accepted_variables(pool) | accepted_variables(training_pool):
        raise ConfigError(
            f"deploy.image is set, but the {pool.type} pool {pool.name} takes no image. "
            "Set deploy.pool to a docker or kubernetes pool."
        )
    for key, variables, taker in [
        ("job_variables", settings.job_variables, pool),
        ("train_job_variables", settings.train_job_variables, training_pool),
    ]:
        accepted = accepted_variables(taker)
        for name in sorted(_nested(variables).keys() - accepted):
            near = difflib.get_close_matches(name, accepted, n=1)
            hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(sorted(accepted))}."
            raise ConfigError(f"deploy.{key}: the {taker.type} pool {taker.name} has no variable {name}. {hint}")


def wanted_variables(settings: DeploySettings, pool: WorkPool, trains: bool) -> Variables:
    """What the settings ask for a job on `pool`. One that `trains` gets the GPUs and training's own variables."""
    shared = _laid_over({"image": settings.image} if settings.image else {}, _nested(settings.job_variables))
    # The two pools may be of different types, and each takes what it knows.
    variables = {name: value for name, value in shared.items() if name in accepted_variables(pool)}
    if not trains:
        return variables
    if settings.gpus:
        variables = _laid_over(gpu_request(pool, settings.gpus), variables)
    return _laid_over(variables, _nested(settings.train_job_variables))


def merged(on_server: Variables, wanted: Variables, pool: WorkPool) -> Variables:
    """The variables to register: the wanted ones, and all on the server that no earlier `deploy` put there."""
    kept = _laid_over({}, on_server)
    for path in kept.pop(_OURS, []):
        name, _, inner = path.partition(".")
        if inner and isinstance(kept.get(name), dict):
            kept[name].pop(inner, None)
        if not inner or not kept.get(name):
            kept.pop(name, None)
    variables = _laid_over(_laid_over({"env": HEARTBEAT} | clearing(pool), kept), wanted)
    if isinstance(listed := variables["env"], list):  # Kubernetes's own form, which can refer to a Secret.
        named = {entry.get("name") for entry in listed}
        variables["env"] = listed + [{"name": name, "value": HEARTBEAT[name]} for name in HEARTBEAT.keys() - named]
    return variables | ({_OURS: _paths(wanted)} if wanted else {})


def _laid_over(lower: Variables, upper: Variables) -> Variables:
    """Variables with others laid over them. Tables such as `env` merge key by key, and the rest is replaced."""
    variables = dict(lower)
    for name, value in upper.items():
        below = lower.get(name)
        variables[name] = (below if isinstance(below, dict) else {}) | value if isinstance(value, dict) else value
    return variables


def _nested(variables: Variables) -> Variables:
    """The variables with dotted keys as tables, since `--set` gives `env.NAME` as one key."""
    nested: Variables = {}
    for key, value in variables.items():
        name, _, inner = key.partition(".")
        nested = _laid_over(nested, {name: {inner: value} if inner else value})
    if isinstance(environment := nested.get("env"), dict):  # Prefect takes only text here.
        nested["env"] = {name: _as_text(value) for name, value in environment.items()}
    return nested


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _paths(variables: Variables) -> list[str]:
    paths = []
    for name, value in variables.items():
        paths += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) else [name]
    return paths
