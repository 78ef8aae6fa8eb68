# Covey, with no project in it. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t covey .
#
# docs/deploying.md shows how to add your tools. EXTRAS names more providers, such as "google,bedrock".
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY shared shared
COPY api api
COPY workers workers
COPY cli cli
RUN python -m venv /opt/covey \
    && /opt/covey/bin/pip install --no-cache-dir --constraint requirements.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim-bookworm
# tini passes signals on, and reaps what stdio MCP servers leave behind.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home covey
COPY --from=build /opt/covey /opt/covey
ENV PATH=/opt/covey/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    COVEY_CONFIG=covey.toml \
    COVEY_LOG_FORMAT=json
WORKDIR /app
USER 10001:10001
EXPOSE 8700
ENTRYPOINT ["tini", "--", "covey"]
CMD ["--help"]
