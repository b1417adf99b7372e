"""Serve the console. Its files hold nothing of users, so they need no key."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from plaintree_service.http.errors import ApiError
from plaintree_service.keys.store import KeyCacheDep

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).with_name("static")
# Stated, since Windows' registry can name a type for `.js` under which browsers refuse a module.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types picture",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # After an upgrade, old and new modules must not mix.
}


@router.get("/")
async def home() -> FileResponse:
    return await console_file("index.html")


@router.get("/console/access")
async def console_access(keys: KeyCacheDep) -> dict[str, bool]:
    return {"key_required": keys.required}


@router.get("/console/{name:path}")
async def console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise ApiError(404, "The console has no such file. It starts at /.")
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix], headers=_HEADERS)
