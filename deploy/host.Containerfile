# The host, its plugins, and the guest that each Pod copies out of this image. Build it from the top of the checkout.
# scripts/images replaces the stage `parts` with a build from the same Debian release.
ARG BASE=debian:12-slim

FROM ${BASE} AS parts
COPY . /source
RUN SANDMOAT_BUILD_DIR=/build /source/scripts/build && /source/scripts/lib/runtime-packages /build >/build/packages

FROM ${BASE}
COPY --from=parts /build/packages /tmp/packages
RUN apt-get -q update && xargs apt-get -q install -y --no-install-recommends ca-certificates </tmp/packages && \
    rm -rf /var/lib/apt/lists/* /tmp/packages && \
    useradd --uid 10000 --user-group --no-create-home --shell /usr/sbin/nologin sandmoat
COPY --from=parts /build/bin/sandmoat /usr/local/bin/
COPY --from=parts /build/lib /usr/local/lib
# With these headers the image has the whole SDK, to which sdk.Containerfile adds a compiler.
COPY sdk/include/sandmoat sdk/support/sandmoat /usr/local/include/sandmoat/
# The state folder is the only one that it writes to, so give it a volume at /state and make the root read-only.
ENV SANDMOAT_STATE_DIR=/state/sandmoat
USER 10000:10000
EXPOSE 7800
ENTRYPOINT ["sandmoat"]
CMD ["serve", "--listen", "0.0.0.0:7800"]
