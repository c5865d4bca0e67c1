"""The outbox's job, done with pgqueuer and with procrastinate.

`python -m benchmarks.outbox_peers NAME URL` runs one worker. Each posts with aiohttp, and has
as many attempts open as the outbox.
"""

import json
import sys

import aiohttp

CONCURRENCY = 100


async def post(session, url, token, body):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with session.post(url, data=body, headers=headers, raise_for_status=True) as reply:
        await reply.read()


async def pgqueuer(database, jobs=None):
    """Queue the jobs, or work if there are none."""
    import asyncpg
    from pgqueuer import Queries, QueueManager

    connection = await asyncpg.connect(database)
    queries = Queries.from_asyncpg_connection(connection)
    if jobs:
        await queries.install()
        payloads = [json.dumps(job).encode() for job in jobs]
        await queries.enqueue(["notice"] * len(jobs), payloads, [0] * len(jobs))
        return await connection.close()

    manager = QueueManager(queries)
    async with aiohttp.ClientSession() as session:

        @manager.entrypoint("notice")
        async def notice(job):
            await post(session, **json.loads(job.payload))

        # Its default batch of 10 is slower.
        await manager.run(batch_size=CONCURRENCY)


async def procrastinate(database, jobs=None):
    """Queue the jobs, or work if there are none."""
    from procrastinate import App, PsycopgConnector

    app = App(connector=PsycopgConnector(conninfo=database))
    async with app.open_async(), aiohttp.ClientSession() as session:

        @app.task(name="notice")
        async def notice(**job):
            await post(session, **job)

        if jobs:
            await app.schema_manager.apply_schema_async()
            return await notice.batch_defer_async(*jobs)
        await app.run_worker_async(concurrency=CONCURRENCY, delete_jobs="successful")


PEERS = {"pgqueuer": pgqueuer, "procrastinate": procrastinate}

if __name__ == "__main__":
    import uvloop  # pgqueuer's own command runs on it.

    uvloop.run(PEERS[sys.argv[1]](sys.argv[2]))
