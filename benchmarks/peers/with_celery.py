"""The standard run on plain Celery: one task a run, acknowledged late, with a hand-written table of its steps."""

import asyncio
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import uvloop
from celery import Celery, signals
from celery.result import ResultSet
from sqlmodel import JSON, Field, Session, SQLModel, create_engine, select

from benchmarks.peers.standard import SETTINGS, URL, arguments_of, reply_in, request_for, result_message
from benchmarks.submitter import submit

app = Celery("peer", broker=SETTINGS.redis_url, backend=SETTINGS.redis_url)
app.conf.update(
    task_acks_late=True, task_reject_on_worker_lost=True, worker_redirect_stdouts=False, redis_max_connections=5000
)
engine = create_engine(
    SETTINGS.database_url.replace("postgresql:", "postgresql+psycopg:"), pool_size=10, max_overflow=0, pool_timeout=60
)
TLS = ssl.create_default_context()  # To build one for each client would cost more than the run.


class Step(SQLModel, table=True):
    run_id: str = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    data: dict = Field(sa_type=JSON)


@app.task(name="agent", bind=True)
def agent(task, prompt):
    with Session(engine) as session:
        stored = {step.seq: step.data for step in session.exec(select(Step).where(Step.run_id == task.request.id))}
    messages = [{"role": "user", "content": prompt}]

    def step(work, argument):
        if (seq := len(messages)) not in stored:
            stored[seq] = work(argument)
            with Session(engine) as session:
                session.add(Step(run_id=task.request.id, seq=seq, data=stored[seq]))
                session.commit()
        messages.append(stored[seq]["message"])
        return messages[-1]

    def call_model(http):
        return reply_in(http.post(URL, json=request_for(messages)).raise_for_status().json())

    def add(call):
        return {"message": result_message(call, sum(arguments_of(call).values()))}

    with httpx.Client(verify=TLS, timeout=60) as http:
        while (message := step(call_model, http)).get("tool_calls"):
            for call in message["tool_calls"]:
                step(add, call)
    return message["content"]


@signals.worker_ready.connect
def ready(**_):
    print("ready", flush=True)


async def submitter():
    SQLModel.metadata.create_all(engine)
    thread, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()  # Celery's client is not safe among threads.

    def run_all(prompts):
        return loop.run_in_executor(thread, lambda: ResultSet([agent.delay(p) for p in prompts]).join_native())

    await submit(lambda prompt: loop.run_in_executor(thread, lambda: agent.delay(prompt).get()), None, run_all)


if __name__ == "__main__":
    assert sys.argv[1] == "submitter", "Celery's own command starts the worker."
    uvloop.run(submitter())
