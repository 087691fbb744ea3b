"""What surrounds every Prefect flow: a server to talk to, a readable name, credentials, logs, and the failure event."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

import httpx
from prefect import Flow, runtime, tags
from prefect.blocks.system import Secret
from prefect.context import TagsContext
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, State

from shardmill.config.load import validated
from shardmill.config.resolve import dataset_name
from shardmill.errors import ChangeError, ConfigError, ShardmillError
from shardmill.execution.progress import log
from shardmill.orchestration import background
from shardmill.orchestration.abandoned import crash_abandoned_runs, watched
from shardmill.orchestration.called_off import CalledOffError, until_called_off
from shardmill.orchestration.connection import connected
from shardmill.orchestration.dashboard import WAITING, VerdictWaitsError, in_background, rename_run, show, waiting
from shardmill.orchestration.events import announce, resource_id, running_flow
from shardmill.orchestration.repeats import delete_repeated_failure
from shardmill.orchestration.run_form import RunForm
from shardmill.orchestration.run_logs import logging_to_run
from shardmill.orchestration.run_names import first_name
from shardmill.reports.sections import Section, message_blocks
from shardmill.schema.settings import Config


@dataclass
class _CalledFlow:
    """A flow that was called, and not started by a deployment. `held` is closed once Prefect is done with it."""

    held: contextlib.ExitStack
    callers_tags: set[str]
    results: list[Any] = field(default_factory=list)
    failure: Exception | None = None


_ERROR = "error"
_call: ContextVar[_CalledFlow | None] = ContextVar("call", default=None)


class _ConnectedFlow(Flow[..., Any]):
    """A flow that finds or starts its Prefect server when it is called."""

    def __call__(self, config: Config | dict[str, Any], *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        config = _as_config(config)  # That takes the secrets out of URLs, before Prefect stores the parameter.
        call = _CalledFlow(contextlib.ExitStack(), TagsContext.get().current_tags)
        try:
            with connected(), call.held, tags(resource_id(_dataset(config))):
                call.held.callback(_call.reset, _call.set(call))
                if options.get("return_state"):
                    return super().__call__(config, *arguments, **options)
                state: Any = super().__call__(config, *arguments, **options | {"return_state": True})
                if isinstance(call.failure, CalledOffError):
                    raise call.failure
                # A verdict that waits is red on the dashboard, and for the caller a result like any other.
                return call.results[0] if state.name == WAITING and call.results else state.result()
        except (httpx.HTTPError, ObjectNotFound) as error:
            if call.failure:  # The cause matters more than that it could not be recorded.
                raise call.failure from None
            if not call.results:
                raise
            log.warning("The work is done, but Prefect could not be told so (%s).", background.cause_of(error))
            return call.results[0]


def prefect_flow(function: Callable[..., Any], name: str, trains: bool) -> Flow[..., Any]:
    """The function as a flow, whose runs are named for their dataset."""
    form = RunForm(function, trains)

    def run_name() -> str:
        return first_name(name, dataset_name(_as_config(runtime.flow_run.parameters["config"])))

    @functools.wraps(function)
    def run(config: Config, *arguments: Any, **options: Any) -> Any:
        return _run(function, form, config, arguments, options)

    form.declare(run)
    return _ConnectedFlow(run, name=name, flow_run_name=run_name, persist_result=False)


def _run(
    function: Callable[..., Any], form: RunForm, config: Config, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Run a flow's body. It stands apart since Dask pickles a flow with its globals, and `_call` cannot be."""
    call = _call.get()
    try:
        config, options = form.applied(config, options)
        with _credentials_from(config.deploy.credentials_block), logging_to_run(), _showing_failure(config):
            if call:
                _watch(call)
            # A task with a tag asks the server whether it may start.
            with TagsContext(current_tags=call.callers_tags if call else set()), until_called_off():
                result = function(config, *arguments, **options)
    except Exception as error:
        if call:
            call.failure = error
        if isinstance(error, CalledOffError):
            return Cancelled(message=str(error))
        details = {"code": getattr(error, "code", "failed"), "message": str(error)}
        dataset = _dataset(config)
        announce("shardmill.run.failed", dataset, details)
        if isinstance(error, ChangeError):
            rename_run(f"{running_flow()} {dataset}: waits for you")
            return waiting(dataset, error)
        raise
    if call:
        data = result.data if isinstance(result, State) else result
        call.results = [data.result if isinstance(data, VerdictWaitsError) else data]
    return result


@contextlib.contextmanager
def _showing_failure(config: Config) -> Iterator[None]:
    """Give an error of several lines the page `NAME-error`, from which its draft can be copied."""
    try:
        yield
    except CalledOffError:
        raise
    except Exception as error:
        dataset, message = _dataset(config), str(error)
        if isinstance(error, ShardmillError) and "\n" in message:
            show(dataset, _ERROR, lambda: [Section("Why this run stopped", message_blocks(message))])
        in_background(
            "the removal of a repeated failure",
            lambda: delete_repeated_failure(dataset, running_flow(), message, _ERROR),
        )
        raise


def _watch(call: _CalledFlow) -> None:
    with contextlib.suppress(OSError):  # A home that is read-only is no reason not to run.
        call.held.enter_context(watched(str(runtime.flow_run.id)))
    background.pages.send("the end of an earlier run", crash_abandoned_runs)


def _dataset(config: Config) -> str:
    return dataset_name(config).partition("@")[0]


def _as_config(config: Config | dict[str, Any]) -> Config:
    return validated(config) if isinstance(config, dict) else config


@contextlib.contextmanager
def _credentials_from(block: str | None) -> Iterator[None]:
    """Put a Secret block's variables into the environment, for the run and its children."""
    if block is None:
        yield
        return
    try:
        value = cast(Secret[Any], Secret.load(block)).get()
        variables = {
            str(name): str(text) for name, text in (json.loads(value) if isinstance(value, str) else value).items()
        }
    except (ValueError, AttributeError):
        raise ConfigError(
            f"deploy.credentials_block: {block} is no Secret block with a JSON object of environment variables."
        ) from None
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, text in before.items():
            if text is None:
                del os.environ[name]
            else:
                os.environ[name] = text
