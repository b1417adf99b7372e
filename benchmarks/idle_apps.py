"""Two apps that do nothing, as yardsticks for the service."""

from fastapi import FastAPI
from pydantic import BaseModel

typed = FastAPI()


class Question(BaseModel):
    model: str
    rows: list[dict[str, float]]


class Answer(BaseModel):
    model: str


@typed.get("/health")
async def health() -> None:
    pass


@typed.post("/predict")
async def predict(question: Question) -> Answer:
    return Answer(model=question.model)


async def bare(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})
