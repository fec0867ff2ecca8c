"""The one route of Dask's HTTP API that the Kubernetes operator needs to see that a cluster is idle.

The API has no authentication, and its other routes would let anybody retire workers.
"""

from distributed.http.scheduler import api

routes = [route for route in api.routes if route[0] == "/api/v1/check_idle"]
