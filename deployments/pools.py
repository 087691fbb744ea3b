"""Work pools: finding or making one, and what its job template lets a deployment ask for."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.objects import WorkPool
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, ObjectUnsupported, PrefectHTTPStatusError
from prefect.utilities.templating import apply_values, find_placeholders
from prefect.workers.process import ProcessWorker

from shardmill.errors import ConfigError
from shardmill.execution.progress import log

Variables = dict[str, Any]
_GPU = "nvidia.com/gpu"
_SHARED_MEMORY = "/dev/shm"
_CLEARING = {"auto_remove": True, "finished_job_ttl": 24 * 3600}  # Docker's, and Kubernetes's.


def work_pool(name: str, for_containers: bool) -> WorkPool:
    """The pool of that name. A missing one is made as a process pool, unless containers are wanted."""
    with get_client(sync_client=True) as client:
        with contextlib.suppress(ObjectNotFound):
            return client.read_work_pool(name)
        if for_containers:
            raise ConfigError(
                f"There is no work pool {name}, and deploy.image does not say of which type it should be. Make it "
                f"first, such as with `prefect work-pool create {name} --type docker` or `--type kubernetes`."
            )
        template = ProcessWorker.get_default_base_job_template()
        try:
            with contextlib.suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))
        except ObjectUnsupported as error:
            raise ConfigError(
                f"Prefect refuses to make the process pool {name}: {refusal(error.http_exc)} Prefect Cloud's free "
                "plan has no pools for workers of your own. `shardmill serve` needs no pool. Or set deploy.pool to a "
                "pool that the workspace has, change the plan, or use a Prefect server of your own."
            ) from None
        return client.read_work_pool(name)


def refusal(error: Exception) -> str:
    """The server's own words."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if isinstance(error, PrefectHTTPStatusError):
            return f'"{error.response.json()["detail"]}"'
    return str(error)


def runs_containers(pool: WorkPool) -> bool:
    """Whether each job starts in a container, which sees none of this machine's files."""
    return pool.type != "process"


def needs_worker(pool: WorkPool) -> bool:
    """Whether a worker starts its jobs. Prefect Cloud itself starts those of push pools and managed pools."""
    return not (pool.is_push_pool or pool.is_managed_pool)


def accepted_variables(pool: WorkPool) -> set[str]:
    """The job variables that have an effect. Prefect ignores any other without a word."""
    template = pool.base_job_template
    placeholders = {found.name.partition(".")[0] for found in find_placeholders(template.get("job_configuration", {}))}
    return placeholders | set(_declared(pool))


def defaults(pool: WorkPool) -> Variables:
    """What the pool gives to the variables that a deployment leaves unset."""
    return {name: field["default"] for name, field in _declared(pool).items() if field.get("default") is not None}


def _declared(pool: WorkPool) -> dict[str, dict[str, Any]]:
    return pool.base_job_template.get("variables", {}).get("properties", {})


def job_of(pool: WorkPool, variables: Variables) -> dict[str, Any]:
    """The pool's template, filled in as a worker fills it."""
    return apply_values(pool.base_job_template.get("job_configuration", {}), defaults(pool) | variables)


def values_named(name: str, job: Any) -> Iterator[Any]:
    """Every value under the key `name`, however deep. Each type of pool lays its job out in its own way."""
    if isinstance(job, dict) and name in job:
        yield job[name]
    for inner in job.values() if isinstance(job, dict) else job if isinstance(job, list) else ():
        yield from values_named(name, inner)


def clearing(pool: WorkPool) -> Variables:
    """The job variables with which a pool removes its finished containers. Left alone, Prefect keeps them all."""
    own = defaults(pool)
    return {
        name: _CLEARING[name] for name in _CLEARING.keys() & accepted_variables(pool) if own.get(name, False) is False
    }


def gpu_request(pool: WorkPool, count: int) -> Variables:
    """The job variables that give a job `count` GPUs, and NCCL more shared memory than a container's 64 MB."""
    if pool.type == "docker":
        request = {"Count": count, "Capabilities": [["gpu"]]}
        arguments = {"shm_size": f"{count}g"} | defaults(pool).get("container_create_kwargs", {})
        return {"container_create_kwargs": arguments | {"device_requests": [request]}}
    if pool.type == "kubernetes":
        with _edited_template(pool) as template:
            return _kubernetes_gpus(pool.name, template, count) | _kubernetes_shared_memory(pool.name, template, count)
    raise ConfigError(
        f"deploy.gpus is for docker and kubernetes pools, and {pool.name} is of type {pool.type}. A process uses its "
        "machine's GPUs unasked. For another type, put its own request in deploy.train_job_variables."
    )


@contextlib.contextmanager
def _edited_template(pool: WorkPool) -> Iterator[dict[str, Any]]:
    """Prefect's template, with the variables that it lacks. Jobs that leave those unset stay as they were."""
    template = copy.deepcopy(pool.base_job_template)
    yield template
    if template != pool.base_job_template:
        with get_client(sync_client=True) as client:
            client.update_work_pool(pool.name, WorkPoolUpdate(base_job_template=template))
        pool.base_job_template = template
        log.info("The job template of %s now has variables for GPUs.", pool.name)


def _pod(template: dict[str, Any]) -> dict[str, Any]:
    return template["job_configuration"]["job_manifest"]["spec"]["template"]["spec"]


def _kubernetes_gpus(pool: str, template: dict[str, Any], count: int) -> Variables:
    declared = template["variables"]["properties"]
    resources = _pod(template)["containers"][0].setdefault("resources", {})
    limits = resources.setdefault("limits", {}) if isinstance(resources, dict) else None
    if not isinstance(limits, dict):
        raise ConfigError(
            f"deploy.gpus: the template of {pool} takes its resources from a variable. "
            f"Put {_GPU} into that, with deploy.train_job_variables."
        )
    if _GPU not in limits:
        limits[_GPU] = "{{ gpus }}"
        declared["gpus"] = {"title": "GPUs", "type": "integer", "description": "The NVIDIA GPUs that a job gets."}
    if placeholders := find_placeholders(str(limits[_GPU])):
        variable = placeholders.pop().name
        return {variable: str(count) if declared.get(variable, {}).get("type") == "string" else count}
    if str(limits[_GPU]) != str(count):
        raise ConfigError(f"deploy.gpus is {count}, but the template of {pool} gives every job {limits[_GPU]}.")
    return {}


def _kubernetes_shared_memory(pool: str, template: dict[str, Any], count: int) -> Variables:
    pod, declared = _pod(template), template["variables"]["properties"]
    if _SHARED_MEMORY in values_named("mountPath", pod):
        return {}
    if "shm_volume" not in declared:
        volumes, mounts = pod.setdefault("volumes", []), pod["containers"][0].setdefault("volumeMounts", [])
        if not (isinstance(volumes, list) and isinstance(mounts, list)):
            log.warning("%s takes its volumes from a variable. For several GPUs, mount one at /dev/shm.", pool)
            return {}
        volumes.append("{{ shm_volume }}")
        mounts.append("{{ shm_mount }}")
        declared["shm_volume"] = {"title": "Shared memory's volume", "type": "object"}
        declared["shm_mount"] = {"title": "Shared memory's mount", "type": "object"}
    return {
        "shm_volume": {"name": "shardmill-shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{count}Gi"}},
        "shm_mount": {"name": "shardmill-shm", "mountPath": _SHARED_MEMORY},
    }
