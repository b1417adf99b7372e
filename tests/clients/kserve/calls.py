"""Calls a service through KServe's client, in KServe's own environment, and prints what it read."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

URL, MODEL = sys.argv[1:]


def tensor(name, datatype, array, binary):
    made = InferInput(name, list(array.shape), datatype)
    made.set_data_from_numpy(array, binary_data=binary)
    return made


async def infer(client, model=MODEL, x=(1, 30), binary=False, **options):
    inputs = [
        tensor("x", "FP64", np.array(x, float), binary),
        tensor("port", "BYTES", np.array(["Å", "b"], object), binary),
    ]
    try:
        response = await client.infer(URL, InferRequest(model, inputs, **options), model_name=model)
    except httpx.HTTPStatusError as error:
        return str(error)
    return {output.name: output.as_numpy().tolist() for output in response.outputs}


async def main():
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        return {
            "server": [await client.is_server_live(URL), await client.is_server_ready(URL)],
            "ready": [await client.is_model_ready(URL, name) for name in (MODEL, "absent")],
            "json": await infer(client),
            "binary": await infer(client, binary=True, parameters={"binary_data_output": True}),
            "chosen": await infer(client, f"{MODEL}/versions/2", request_outputs=[RequestedOutput("prediction")]),
            "no_model": await infer(client, "absent"),
            "bad_row": await infer(client, x=(1, np.inf), binary=True),
        }


print(json.dumps(asyncio.run(main())))
