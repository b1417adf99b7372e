# Needs PLAINTREE_API_KEY and POSTGRES_PASSWORD, in the environment or in .env. See docs/deployment.md.
x-plaintree: &plaintree
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

# Whoever reaches Dask can run code there. So it has no secret, no port, and no network but the one to the service.
x-dask: &dask
  profiles: [dask]
  networks: [cluster]
  healthcheck:
    disable: true

services:
  plaintree:
    <<: *plaintree
    environment:
      PLAINTREE_API_KEY: ${PLAINTREE_API_KEY:?set it to a long random key}
      PLAINTREE_DATABASE_URL: postgresql://plaintree@database/plaintree
      # Outside the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random password}
      PLAINTREE_DASK_SCHEDULER: ${PLAINTREE_DASK_SCHEDULER:-}
    networks: [default, cluster]
    ports:
      - ${PLAINTREE_PUBLISH:-127.0.0.1:8000}:8000
    depends_on:
      database:
        condition: service_healthy
    stop_grace_period: 30s

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: plaintree
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since a temporary server answers on the socket while the image sets a new database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=plaintree]
      interval: 5s
      retries: 24
    restart: unless-stopped

  dask-scheduler:
    <<: [*plaintree, *dask]
    command: [dask, scheduler, --no-dashboard]

  dask-worker:
    <<: [*plaintree, *dask]
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard]
    depends_on: [dask-scheduler]

networks:
  cluster:
    internal: true

volumes:
  database:
