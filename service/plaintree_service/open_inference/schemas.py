"""The protocol's messages."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from plaintree_service.http.bodies import RequestModel

Count = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Numbers = Annotated[str | None, Field(max_length=3000, coerce_numbers_to_str=True)]
"""A parameter of the protocol cannot be a list."""


class Datatype(StrEnum):
    BOOL = "BOOL"
    UINT8 = "UINT8"
    UINT16 = "UINT16"
    UINT32 = "UINT32"
    UINT64 = "UINT64"
    INT8 = "INT8"
    INT16 = "INT16"
    INT32 = "INT32"
    INT64 = "INT64"
    FP16 = "FP16"
    FP32 = "FP32"
    FP64 = "FP64"
    BYTES = "BYTES"


class Hints(RequestModel):
    content_type: str | None = Field(default=None, description="A hint that some clients send. The schema decides.")


class InputParameters(Hints):
    binary_data_size: Count | None = Field(default=None, description="The tensor's bytes, which follow the JSON.")


class OutputParameters(Hints):
    binary_data: bool | None = Field(default=None, description="Send this tensor as bytes after the JSON.")


class InferParameters(Hints):
    binary_data_output: bool = Field(default=False, description="The default for each output's `binary_data`.")
    absent_as_missing: bool = Field(default=False, description="Take an absent input as missing values.")
    policy: str | None = Field(
        default=None, max_length=200, description="A policy's ref, as in `/predict`. It adds the decision's outputs."
    )
    quantiles: Numbers = Field(default=None, description="As in `/predict`, but as text: `0.1,0.5,0.9`.")
    interval: float | None = Field(default=None, description="As in `/predict`.")
    exceeds: Numbers = Field(default=None, description="As in `/predict`, but as text: `4,12`.")
    times: bool = Field(default=False, description="As in `/predict`.")
    now: str | None = Field(default=None, max_length=100, description="As in `/predict`.")


class InputTensor(RequestModel):
    name: str = Field(max_length=500, description="A column of the model or, after `earlier:`, of the earlier rows.")
    shape: list[Count] = Field(min_length=1, max_length=8, description="`[rows]` or `[rows, 1]`.")
    datatype: Datatype
    parameters: InputParameters | None = None
    data: list[Any] | None = Field(default=None, description="null, NaN and empty text are missing values.")


class RequestedOutput(RequestModel):
    name: str
    parameters: OutputParameters | None = None


class InferOptions(RequestModel):
    id: str | None = Field(default=None, description="Returned in the answer.")
    parameters: InferParameters | None = None
    outputs: list[RequestedOutput] | None = Field(
        default=None, max_length=20_000, fail_fast=True, description="By default, all."
    )


class InferRequest(InferOptions):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "inputs": [
                        {"name": "months", "shape": [2], "datatype": "FP64", "data": [3, 20]},
                        {"name": "plan", "shape": [2], "datatype": "BYTES", "data": ["basic", "plus"]},
                    ]
                }
            ]
        }
    )

    inputs: list[InputTensor] = Field(fail_fast=True)
    model_name: str | None = Field(default=None, description="KServe's client sends it. The path names the model.")


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class OutputTensor(TensorMetadata):
    parameters: InputParameters | None = None
    data: list[Any] | None = None


class ResponseParameters(BaseModel):
    policy: str = Field(description="The version of the policy that decided.")


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str
    parameters: ResponseParameters | None = None
    outputs: list[OutputTensor]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str] = Field(description="Every version that can predict.")
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReadiness(BaseModel):
    name: str
    ready: bool


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ServerLiveness(BaseModel):
    live: bool


class ServerReadiness(ServerLiveness):
    ready: bool
