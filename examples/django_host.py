"""A small MB that embeds the contract, with Django 5.1 or later and its ORM.

    gunicorn --pythonpath examples --preload --workers 2 --threads 4 django_host:application

It needs only callback-receivers-contract, Django and gunicorn. DATABASE_URL names a PostgreSQL
database, such as postgresql://user@host/mb, which also needs psycopg. The default is mb.db.
"""

import json
import os
import secrets
import uuid
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models, transaction
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path, reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST

from mb_profile import PROFILE
from receivers.contract import MAX_BODY, RunView, token_digest

# In a real project, this part is settings.py and wsgi.py.


def database():
    url = urlsplit(os.environ.get("DATABASE_URL", ""))
    if not url.scheme.startswith("postgres"):
        # SQLite ignores FOR UPDATE, so each transaction takes the write lock at its start.
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": "mb.db", "OPTIONS": options}
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.path.removeprefix("/"),
        "HOST": url.hostname,
        "PORT": url.port,
        "USER": unquote(url.username or ""),
        "PASSWORD": unquote(url.password or ""),
    }


settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    DATABASES={"default": database() | {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}},
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    LOGGING_CONFIG=None,  # Errors go to standard error.
    MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
    ROOT_URLCONF=__name__,
)
application = get_wsgi_application()


class Run(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    task_id = models.TextField()
    token_digest = models.CharField(max_length=64)
    status = models.TextField(default="running")
    turn = models.TextField(default="open")

    class Meta:
        app_label = "mb"


class Event(models.Model):
    run = models.ForeignKey(Run, on_delete=models.CASCADE)
    callback = models.TextField()
    effect = models.TextField()
    # JSON text. On PostgreSQL a JSONField is jsonb, which refuses a NUL in a summary.
    payload = models.TextField()

    class Meta:
        app_label = "mb"


# In a real project, a migration does this.
with connection.schema_editor() as editor:
    if Run._meta.db_table not in connection.introspection.table_names():
        editor.create_model(Run)
        editor.create_model(Event)
connection.close()  # The workers must not share this connection.


def raw_body(request):
    """The body as bytes. Reading stops past the limit, and `decide` then answers 413.

    Do not use `request.body`. Under WSGI it is empty for a chunked request, so the notice would
    get a 400 and be lost. It also refuses a body over 2.5 MB.
    """
    # With this flag, the server says that its stream ends where the body ends. gunicorn sets it.
    stream = request.META["wsgi.input"] if request.META.get("wsgi.input_terminated") else request
    return stream.read(MAX_BODY + 1)


@csrf_exempt
@require_POST
def receive(request, run_id, callback):
    body = raw_body(request)  # Read before the lock, so that a slow client blocks nobody.
    with transaction.atomic():
        run = Run.objects.select_for_update().filter(id=run_id).first()
        view = run and RunView(
            status=run.status, task_id=run.task_id, token_digest=run.token_digest
        )
        outcome = PROFILE.decide(view, callback, request.headers, body)
        if outcome.effect != "rejected":
            payload = json.dumps(outcome.payload)
            Event.objects.create(run=run, callback=callback, effect=outcome.effect, payload=payload)
        if outcome.effect == "closed":
            run.status, run.turn = outcome.status, "closed"
            run.save(update_fields=["status", "turn"])
    # Answer only after the commit. Do not use JsonResponse here: it sets a Content-Type, and it
    # raises ValueError because `outcome.headers` has one too.
    reply = json.dumps(outcome.reply)
    return HttpResponse(reply, status=outcome.http_status, headers=outcome.headers)


# The two test routes of `receivers check-receiver`. Leave them out of a production build.


@csrf_exempt
@require_POST
def create_run(request):
    try:
        task_id = json.loads(raw_body(request))["task_id"]
    except (ValueError, TypeError, KeyError):
        return JsonResponse({"error": "Send a JSON object with a task_id."}, status=400)
    token = secrets.token_urlsafe()
    run = Run.objects.create(task_id=task_id, token_digest=token_digest(token))
    urls = {name: reverse(receive, args=[run.id, name]) for name in PROFILE.callbacks}
    return JsonResponse({"id": run.id, "token": token, "callbacks": urls}, status=201)


@require_GET
def read_run(request, run_id):
    with transaction.atomic():
        run = get_object_or_404(Run.objects.select_for_update(), id=run_id)
        events = list(Event.objects.filter(run=run).order_by("id"))
    closings = [each for each in events if each.effect == "closed"]
    closed_by = closings[0].callback if closings else None
    payload = json.loads(closings[0].payload) if closings else None
    return JsonResponse(
        {
            "status": run.status,
            "turn": run.turn,
            "closed_by": closed_by,
            "diagnostics": payload if closed_by == "platform_terminal" else {},
            "result": None if closed_by == "platform_terminal" else payload,
            "closings": len(closings),
            "events": len(events),
        }
    )


urlpatterns = [
    path("runs/<uuid:run_id>/<callback>", receive),
    path("_control/runs", create_run),
    path("_control/runs/<uuid:run_id>", read_run),
]
