FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY rules rules
COPY adapter adapter
RUN python -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --compile --constraint constraints.txt '.[aws]' \
 && /opt/venv/bin/pip uninstall --yes pip

FROM python:3.12-slim
COPY --from=build /opt/venv /opt/venv
# The base image ships without bytecode, and a read-only root could not keep any.
RUN python -m compileall -q -x '/(test|tests|lib2to3)/' /usr/local/lib \
 && ln -s /opt/venv/bin/metrics-adapter /adapter
ENV PATH=/opt/venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1
USER 65534:65534
WORKDIR /tmp
EXPOSE 6443
ENTRYPOINT ["/adapter"]
