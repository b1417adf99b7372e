"""A typed, synchronous client of the Plaintree service. It is the only part of the project that imports httpx."""

from plaintree.client.api import Client
from plaintree.client.errors import ArgumentError, ClientError, FitFailedError, ServiceError, UnreachableError

__all__ = ["ArgumentError", "Client", "ClientError", "FitFailedError", "ServiceError", "UnreachableError"]
