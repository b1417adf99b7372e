FROM python:3.13-slim

RUN groupadd --gid 10001 plaintree \
    && useradd --uid 10001 --gid plaintree --no-create-home --home-dir /data plaintree \
    && install -d -o plaintree -g plaintree /data /var/cache/plaintree

COPY . /usr/src/plaintree
RUN python3 -m venv /opt/plaintree \
    && /opt/plaintree/bin/pip install --no-cache-dir --constraint /usr/src/plaintree/constraints.txt \
    '/usr/src/plaintree[dask]'

# Numba reads its cache only from a folder that it can write to, and compiles again there for another kind of CPU.
ENV PATH=/opt/plaintree/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/plaintree \
    PLAINTREE_DATABASE_URL=sqlite:////data/plaintree.db

USER 10001:10001
WORKDIR /data
RUN plaintree warm-up

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s \
    CMD ["python3", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health', trust_env=False).raise_for_status()"]
CMD ["plaintree", "serve", "--host", "0.0.0.0", "--port", "8000"]
