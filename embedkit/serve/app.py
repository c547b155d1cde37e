"""The routes."""

import asyncio
from concurrent.futures import Executor
from functools import cache
from http import HTTPStatus
from importlib.resources import files

import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from embedkit import __version__
from embedkit.plot.pages.document import document
from embedkit.serve.access import Access
from embedkit.serve.service import MAX_ROWS, Service

MAX_BODY_BYTES = 16_000_000

_PAGE_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # the address may hold the token
    "Cache-Control": "no-store",
}
_ROW = {"oneOf": [{"type": "array", "items": {"type": ["number", "null"]}}, {"type": "object"}]}
_BODY = {
    "required": True,
    "description": f"At most {MAX_ROWS:,} rows and {MAX_BODY_BYTES:,} bytes.",
    "content": {
        "application/json": {"schema": {"type": "array", "items": _ROW}},
        "text/csv": {"schema": {"type": "string"}},
    },
}


def create_app(service: Service, access: Access, workers: Executor) -> FastAPI:
    """`workers` answer the rows, so that no viewer can take their threads."""
    # FastAPI's documentation pages would load their scripts from the internet.
    app = FastAPI(title="embedkit", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(_Guard, access=access)

    @app.post("/place", response_model=list[dict], openapi_extra={"requestBody": _BODY})
    async def place(request: Request) -> Response:
        """Place rows and take them in. Each gets an object, with `error` set if the row is bad."""
        body = await _body(request)
        try:
            return await asyncio.wrap_future(workers.submit(lambda: _json(service.place(body))))
        except ValueError as error:
            raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None

    @app.get("/health", response_model=dict)
    def health() -> Response:
        """The model in use, counts of rows, units and open alarms, and any `problems`."""
        return _json(service.health())

    @app.get("/events", response_model=list[dict])
    def events() -> Response:
        """The open alarms and the latest closed ones, oldest first. `end` is null while one is open."""
        return _json(service.events())

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return HTMLResponse(_live_page(), headers=_PAGE_HEADERS)

    @app.get("/live", include_in_schema=False)
    def live(picked: str | None = None) -> Response:
        return _json(service.live(picked))

    @app.get("/live/map", include_in_schema=False)
    def live_map() -> Response:
        return _json(service.map)

    return app


class _Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, answer = Request(scope), self.app
        link_token = request.query_params.get("token") if scope["path"] == "/" else None
        if refusal := self.access.refusal(request.headers, link_token):
            status, why = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
            answer = JSONResponse({"detail": why}, status, challenge)
        await answer(scope, receive, send)


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"A body holds at most {MAX_BODY_BYTES:,} bytes: send the rows in parts.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The body was cut short.") from None
    return bytes(body)


def _json(content: object) -> Response:
    headers = {"X-Content-Type-Options": "nosniff"}
    return Response(msgspec.json.encode(content), headers=headers, media_type="application/json")


@cache
def _live_page() -> str:
    body, script = (
        files("embedkit.serve").joinpath("assets", name).read_text(encoding="utf-8")
        for name in ("live.html", "live.js")
    )
    return document("embedkit live", body, script, live=True)
