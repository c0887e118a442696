"""The routes."""

import logging
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib import resources
from typing import Annotated, Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import APIRouter, FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import Response

from valle import __version__
from valle.audio.encode import FORMATS
from valle.errors import ValleError
from valle.infer.prompts import uploaded_prompt
from valle.infer.voices import NamedVoice, add_voice, list_voices, remove_voice
from valle.serve.batcher import Batcher
from valle.serve.metrics import Metrics
from valle.serve.middleware import AccessMiddleware
from valle.serve.models import SERVED, ModelPool, id_of
from valle.serve.options import ServerOptions
from valle.serve.schemas import (
    MAX_PROMPT_TEXT,
    SpeechRequest,
    Vote,
    error_response,
    is_client_error,
)
from valle.serve.speech import Service, SpeechResponse
from valle.serve.votes import add_vote, votes_of

log = logging.getLogger(__name__)

_MAX_VOICES = 1000
_SHUTDOWN_SECONDS = 2  # a download of a model is not waited for
_PAGE = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
    "sound.js": ("sound.js", "text/javascript"),
}
_ERROR_SCHEMA = {"description": '`{"error": {"message": ..., "type": ...}}`'}


def create_app(options: ServerOptions, key: str | None) -> FastAPI:
    """Load the model, and build the application."""
    metrics = Metrics()
    service = Service(
        ModelPool(options, metrics), Batcher(metrics), metrics, options, options.max_requests
    )
    app = FastAPI(
        title="valle",
        version=__version__,
        docs_url=None,  # both viewers come from a CDN
        redoc_url=None,
        responses={"4XX": _ERROR_SCHEMA},
        lifespan=partial(_lifespan, service),
    )
    app.add_middleware(AccessMiddleware, key=key, options=options)
    for kind in (HTTPException, RequestValidationError, ValleError, OSError):
        app.add_exception_handler(kind, _handle_error)
    for routes in (
        _speech_routes(service, options),
        _voice_routes(),
        _vote_routes(service.models),
        _status_routes(service),
    ):
        app.include_router(routes)
    for path, (name, media_type) in _PAGE.items():
        content = resources.files("valle.serve").joinpath("page", name).read_bytes()
        app.add_route(f"/{path}", partial(_file, content, media_type), include_in_schema=False)
    return app


@asynccontextmanager
async def _lifespan(service: Service, _: FastAPI) -> AsyncIterator[None]:
    stop = threading.Event()
    threads = [
        threading.Thread(target=service.batcher.run, daemon=True),
        threading.Thread(target=service.models.follow, args=[stop], daemon=True),
    ]
    for thread in threads:
        thread.start()
    yield
    stop.set()
    service.batcher.close()
    for thread in threads:
        await run_sync(thread.join, _SHUTDOWN_SECONDS)


async def _handle_error(_: Request, error: Exception) -> Response:
    if not is_client_error(error):
        log.error("A request failed: %r", error)
    return error_response(error)


async def _file(content: bytes, media_type: str, _: Request) -> Response:
    return Response(content, media_type=media_type)


def _speech_routes(service: Service, options: ServerOptions) -> APIRouter:
    routes = APIRouter(prefix="/v1")
    audio: dict[str, Any] = {kind.media_type: {} for kind in FORMATS.values()}
    audio |= {"application/json": {}, "text/event-stream": {}}

    @routes.post("/audio/speech", response_class=Response, responses={200: {"content": audio}})
    async def speech(body: SpeechRequest) -> Response:
        if len(body.input) > options.max_characters:
            raise HTTPException(413, f"input: over {options.max_characters} characters. Split it.")
        return SpeechResponse(service, body)

    @routes.get("/models")
    def models() -> dict[str, Any]:
        aliases = {SERVED: ()} | {id_of(v): v.aliases for v in service.models.versions()[::-1]}
        same = {"object": "model", "created": 0, "owned_by": "valle"}
        rows = [{"id": name, "aliases": own, **same} for name, own in aliases.items()]
        return {"object": "list", "data": rows}

    @routes.get("/adapters")
    def adapters() -> dict[str, Any]:
        fitting = service.models.adapters.fitting(service.models.served.synthesizer)
        rows = [{"id": name, "fits_served_model": fits} for name, fits in fitting.items()]
        return {"object": "list", "data": rows}

    return routes


def _voice_routes() -> APIRouter:
    routes = APIRouter(prefix="/v1/audio/voices")
    # One at a time bounds the memory of decoding uploads. Waiting requests hold no thread.
    adding = CapacityLimiter(1)

    def shown(voice: NamedVoice) -> dict[str, Any]:
        return {"id": voice.name, "object": "audio.voice", **vars(voice)}

    @routes.get("")
    def voices() -> dict[str, Any]:
        kept = list_voices()
        names = dict.fromkeys(["default", *(voice.name for voice in kept)])
        for_open_webui = [{"id": name, "name": name} for name in names]
        return {"object": "list", "data": list(map(shown, kept)), "voices": for_open_webui}

    @routes.post("", status_code=201)
    async def add(
        name: Annotated[str, Form()],
        audio_sample: Annotated[UploadFile, File(description="An audio or video file.")],
        text: Annotated[str | None, Form(max_length=MAX_PROMPT_TEXT)] = None,
    ) -> dict[str, Any]:
        def added() -> NamedVoice:
            if len(list_voices()) >= _MAX_VOICES:
                raise HTTPException(409, f"There are {_MAX_VOICES} voices. Remove one.")
            audio = uploaded_prompt(audio_sample.file.read())
            return add_voice(name, audio, text, "audio_sample", replace=False)

        return shown(await run_sync(added, limiter=adding))

    @routes.delete("/{name:path}", status_code=204)
    def remove(name: str) -> None:
        remove_voice(name)

    return routes


def _vote_routes(models: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/v1/votes")

    def shown(one: str, other: str, votes: Counter[str]) -> dict[str, Any]:
        return {"wins": {one: votes["won"], other: votes["lost"]}, "ties": votes["tied"]}

    @routes.get("")
    def votes(one: str, other: str) -> dict[str, Any]:
        return shown(one, other, votes_of(models.version(one), models.version(other)))

    @routes.post("")
    def vote(body: Vote) -> dict[str, Any]:
        if body.one == body.other or body.winner not in (body.one, body.other, None):
            raise ValleError("A vote needs two different versions, and one of them as its winner.")
        pair = {name: models.version(name) for name in (body.one, body.other)}
        try:
            counts = add_vote(pair[body.one], pair[body.other], pair.get(body.winner or ""))
        except ValleError as error:
            log.warning("%s", error)
            raise HTTPException(503, "The registry did not keep the vote. Try again.") from error
        return shown(body.one, body.other, counts)

    return routes


def _status_routes(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.get("/health")
    async def health() -> dict[str, Any]:
        model = service.models.served
        description = model.synthesizer.bundle.description
        return {
            "status": "ok",
            "model": model.id,
            "stale": service.models.is_stale,
            "languages": description.text.languages,
            "has_own_voice": description.has_own_voice,
            "has_word_times": description.model.is_aligned,
            "prompt_seconds": description.max_prompt_seconds * description.takes_prompts,
            "uses_prompt_text": description.knows_prompt_text,
            "max_characters": service.options.max_characters,
        }

    @routes.get(
        "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return routes
