# The host with the local runtime, for one machine. Its sandboxes have this image's programs. Build it from the top of
# the checkout, with --build-arg HOST=IMAGE --build-arg SANDBOX=IMAGE.
ARG HOST
ARG SANDBOX

FROM ${SANDBOX} AS sandbox

FROM ${HOST}
# The container's root gives each sandbox a user id of its own. Under rootless podman it is no one special outside.
USER 0:0
RUN apt-get -q update && apt-get -q install -y --no-install-recommends \
      bubblewrap curl git git-lfs python3 python3-pip rclone ripgrep skopeo umoci && \
    rm -rf /var/lib/apt/lists/*
COPY --from=sandbox /usr/local/bin/opencode /usr/local/bin/opencode
