"""What every page shares: templates, static files and the reading of forms."""

from collections.abc import Collection, Mapping

from flask import Blueprint, abort, request

from receivers import __version__
from receivers.standin.settings import MAX_CONTROL_BODY, Settings
from receivers.standin.web import diagram, display, guard, intake
from receivers.support.text import counted

PAGE_SIZE = 25

_FILTERS = (
    *(display.text, display.exact, display.message, display.body, display.why_open),
    *(display.age, display.clock, counted),
)


def blueprint() -> Blueprint:
    pages = Blueprint("pages", __name__, template_folder="templates", static_folder="static")
    for function in _FILTERS:
        pages.add_app_template_filter(function)
    pages.add_app_template_global(diagram.lay_out)
    pages.app_context_processor(lambda: {"version": __version__})
    return pages


def filled_in(
    form: Mapping[str, str], shape: type[intake.Shape], names: Collection[str] = ()
) -> intake.Shape:
    """Read the fields in `names`, or else all of the shape's, from a query or a form.

    Empty fields are skipped, because a browser sends one for each box that was left alone. Unknown
    ones are skipped too, because a shared link often gains some, such as utm_source.
    """
    fields = {name: form.get(name, "").strip() for name in names or shape.__struct_fields__}
    return intake.convert({k: v for k, v in fields.items() if v}, shape, strict=False)


def posted_form(shape: type[intake.Shape], settings: Settings) -> intake.Shape:
    guard.check_same_origin(settings)
    request.max_content_length = MAX_CONTROL_BODY
    request.get_data()  # Caches the body, since this may turn out to be a misdirected callback.
    if request.form.keys().isdisjoint(shape.__struct_fields__):
        abort(404)
    return filled_in(request.form, shape)
