"""The routes of the labelling page."""

import hashlib
import mimetypes
import secrets
from typing import Any

from flask import Flask, Response, abort, render_template, request, send_file
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from rlhf.labelling.web.guards import install_guards
from rlhf.labelling.web.protocol import MAX_NOTE_LENGTH, HistoryRequest, PageRequest, SyncRequest
from rlhf.labelling.web.service import LabellingService
from rlhf.labelling.web.study import describe_study
from rlhf.markup.conversation import read_stylesheet
from rlhf_data import InputError


def create_app(
    service: LabellingService, secret: str | None = None, study_key: str | None = None
) -> Flask:
    """Return the WSGI application.

    Args:
        service: Handles the requests for one store.
        secret: If given, the first segment of every path.
        study_key: If given, the `key` parameter that the study page requires.
    """
    store, root = service.store, f"/{secret}" if secret else ""
    # A browser prefixes its unsent actions with this id, so its derivation is a stored format.
    store_id = hashlib.sha256(bytes(store.directory.resolve())).hexdigest()[:16]
    mimetypes.add_type("text/javascript", ".js")  # Windows may map it to text/plain.
    app = Flask(__name__, static_url_path=f"{root}/static")
    install_guards(app, secret)
    app.register_error_handler(HTTPException, _format_http_error)
    app.register_error_handler(InputError, lambda error: _create_text_response(str(error), 503))

    @app.get(f"{root}/")
    def get_page() -> str:
        return render_template(
            "page.html",
            item_type=service.item_type,
            question=service.question,
            instructions=store.subject.get("instructions"),
            store_id=store_id,
            requires_name=bool(secret) or service.requires_rater_name(),
            max_note_length=MAX_NOTE_LENGTH,
        )

    @app.get(f"{root}/conversation.css")
    def get_stylesheet() -> Response:
        return Response(read_stylesheet(), mimetype="text/css")

    @app.get(f"{root}/clips/<clip_id>.mp4")
    def get_clip(clip_id: str) -> Response:
        try:
            return send_file(store.clip_path(clip_id, ".mp4").resolve(), "video/mp4")
        except InputError, OSError:
            abort(404, "The store has no video of that clip.")

    @app.post(f"{root}/sync")
    def sync_page() -> dict[str, Any]:
        return service.sync_page(_parse_request(SyncRequest, store_id))

    @app.post(f"{root}/history")
    def get_history() -> dict[str, Any]:
        return service.get_history(_parse_request(HistoryRequest, store_id))

    @app.get(f"{root}/study")
    def get_study_page() -> str:
        key = request.args.get("key", "")
        if study_key and not secrets.compare_digest(key.encode(), study_key.encode()):
            abort(403, "The study page has its own link, which the server printed.")
        return render_template("study.html", **describe_study(service))

    return app


def _parse_request[T: PageRequest](request_type: type[T], store_id: str) -> T:
    if not request.is_json:
        abort(415, "The request must be JSON.")
    try:
        parsed = request_type.model_validate_json(request.get_data())
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"])) or "request"
        abort(400, f"Bad {field}: {first_error['msg']}.")
    if parsed.store != store_id:
        abort(409, "Another store is served here now. Reload the page to label it.")
    return parsed


def _format_http_error(error: HTTPException) -> Response:
    return _create_text_response(error.description or error.name, error.code or 500)


def _create_text_response(message: str, status: int) -> Response:
    return Response(message, status, mimetype="text/plain")
