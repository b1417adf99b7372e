# Needs PLAINTREE_API_KEY and POSTGRES_PASSWORD, in the environment or in .env. See docs/deployment.md.
services:
  plaintree:
    build: .
    environment:
      PLAINTREE_API_KEY: ${PLAINTREE_API_KEY:?set it to a long random key}
      PLAINTREE_DATABASE_URL: postgresql://plaintree@database/plaintree
      # Outside the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random password}
    ports:
      - ${PLAINTREE_PUBLISH:-127.0.0.1:8000}:8000
    depends_on:
      database:
        condition: service_healthy
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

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

volumes:
  database:
