"""What every route shares: middleware, access control, request bodies, paging, errors and OpenAPI."""
