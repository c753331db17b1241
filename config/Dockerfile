# In a checkout:           docker build -f config/Dockerfile -t modhost .
# In an unpacked archive:  docker build -f config/Dockerfile -t modhost --build-arg FILES=archive .
ARG FILES=checkout

FROM rust:1.95-trixie AS checkout
WORKDIR /source
COPY . .
RUN dist/build --output /packed \
    && mkdir /release \
    && tar --extract --file /packed/modhost-*.tar.gz --directory /release --strip-components 1

FROM scratch AS archive
COPY . /release

# hadolint ignore=DL3006
FROM ${FILES} AS files

FROM debian:trixie-slim
# Add what your mods run on, such as nodejs or python3.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 7420 modhost \
    && useradd --uid 7420 --gid 7420 --no-create-home --home-dir /var/lib/modhost modhost \
    && install --directory --owner 7420 --group 7420 --mode 0700 /var/lib/modhost
COPY --from=files /release/modhost /usr/local/bin/modhost
COPY --from=files /release/mods/memory.zip /usr/local/share/modhost/memory.zip

# By number, so that Kubernetes can tell that it is not root.
USER 7420:7420
ENV MODHOST_ROOT=/var/lib/modhost MODHOST_LISTEN=0.0.0.0:7420
VOLUME /var/lib/modhost
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=3s CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:7420/healthz"]
# The host reaps its mods' processes, but not the orphans of git or of `docker exec`, which PID 1 inherits.
# tini sends SIGTERM to the host alone, which drains and deactivates its mods.
ENTRYPOINT ["tini", "--", "modhost"]
CMD ["serve"]
