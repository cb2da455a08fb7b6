# The host's image with a compiler, for building plugins. That image holds the SDK itself, so what is built here
# fits it. Build it with --build-arg HOST=IMAGE.
ARG HOST

FROM ${HOST}
USER 0:0
RUN apt-get -q update && apt-get -q install -y --no-install-recommends cmake g++ make nlohmann-json3-dev && \
    rm -rf /var/lib/apt/lists/*
WORKDIR /source
ENTRYPOINT []
CMD ["bash"]
