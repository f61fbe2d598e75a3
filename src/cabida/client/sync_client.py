"""The synchronous face: the async one, run on a thread of its own."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
    overload,
)

from cabida.client.arguments import Body, MapOptions, Options
from cabida.client.async_client import Cabida, ConfigSource
from cabida.client.batch import Item
from cabida.client.loop_thread import LoopThread
from cabida.client.partials import Partial
from cabida.client.streams import AsyncStream, Piece
from cabida.core.output_type import Output
from cabida.pipeline.result import Result

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from cabida.client.arguments import ContractSource

P = ParamSpec("P")
T = TypeVar("T")


class Stream(Generic[Piece, Output]):
    """Iterate over it for the pieces, and then read `result`. Closing it cancels the call.

    To hear of a rejection before you pass anything on, enter it or call `start`.
    """

    def __init__(self, thread: LoopThread, stream: AsyncStream[Piece, Output]) -> None:
        self._thread = thread
        self._stream = stream

    @property
    def result(self) -> Result[Output]:
        """The whole answer, checked, with its usage and cost."""
        return self._stream.result

    def start(self) -> Self:
        """Send the request and wait for its first piece, raising any error before that."""
        self._thread.wait(self._stream.start())
        return self

    def close(self) -> None:
        """Cancel the call, if it is still under way."""
        if self._thread.alive:
            self._thread.wait(self._stream.aclose())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        try:
            return self._thread.wait(self._stream.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.close()


def _wrap_call(
    method: Callable[Concatenate[Cabida, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncCabida, P], T]:
    @wraps(method)
    def call(self: SyncCabida, /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._thread.wait(method(self._cabida, *arguments, **options))

    return call


def _wrap_iterator(
    method: Callable[Concatenate[Cabida, P], AsyncGenerator[T]],
) -> Callable[Concatenate[SyncCabida, P], Generator[T]]:
    @wraps(method)
    def call(self: SyncCabida, /, *arguments: P.args, **options: P.kwargs) -> Generator[T]:
        return self._thread.iterate(method(self._cabida, *arguments, **options))

    return call


def _wrap_stream(
    method: Callable[Concatenate[Cabida, P], AsyncStream[T]],
) -> Callable[Concatenate[SyncCabida, P], Stream[T]]:
    @wraps(method)
    def call(self: SyncCabida, /, *arguments: P.args, **options: P.kwargs) -> Stream[T]:
        return Stream(self._thread, method(self._cabida, *arguments, **options))

    return call


class SyncCabida:
    """`Cabida` without `await`. Use it as a context manager, or call `close`."""

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        upstream: str | None = None,
        model: str | None = None,
        ledger: bool = True,
    ) -> None:
        self._wrap(Cabida(config, upstream=upstream, model=model, ledger=ledger))

    def _wrap(self, client: Cabida) -> None:
        self._cabida = client
        self._thread = LoopThread(client.aclose)

    count = _wrap_call(Cabida.count)
    plan = _wrap_call(Cabida.plan)
    split = _wrap_call(Cabida.split)
    pack = _wrap_call(Cabida.pack)
    embed = _wrap_call(Cabida.embed)
    stream = _wrap_stream(Cabida.stream)
    stream_text = _wrap_stream(Cabida.stream_text)

    if TYPE_CHECKING:
        # A wrapper keeps only the first of a method's overloads.
        @overload
        def run(
            self,
            request: Body,
            *,
            contract: ContractSource[Output] | None = None,
            **options: Unpack[Options],
        ) -> Result[Output]: ...
        @overload
        def run(
            self, request: Body, *, contract: TypeForm[Output], **options: Unpack[Options]
        ) -> Result[Output]: ...
        def run(self, request: Body, **options: Any) -> Any: ...

        @overload
        def map(
            self,
            items: Iterable[Body],
            *,
            contract: ContractSource[Output] | None = None,
            **options: Unpack[MapOptions],
        ) -> Generator[Item[Output]]: ...
        @overload
        def map(
            self,
            items: Iterable[Body],
            *,
            contract: TypeForm[Output],
            **options: Unpack[MapOptions],
        ) -> Generator[Item[Output]]: ...
        def map(self, items: Iterable[Body], **options: Any) -> Any: ...

        @overload
        def stream_partial(
            self, request: Body, *, contract: ContractSource[Output], **options: Unpack[Options]
        ) -> Stream[Partial, Output]: ...
        @overload
        def stream_partial(
            self, request: Body, *, contract: TypeForm[Output], **options: Unpack[Options]
        ) -> Stream[Partial, Output]: ...
        def stream_partial(self, request: Body, **options: Any) -> Any: ...

    else:
        run = _wrap_call(Cabida.run)
        map = _wrap_iterator(Cabida.map)
        stream_partial = _wrap_stream(Cabida.stream_partial)

    def close(self) -> None:
        """Close its connections and its ledger."""
        self._thread.close()

    def __enter__(self) -> Self:
        self._thread.enter()
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.leave()
