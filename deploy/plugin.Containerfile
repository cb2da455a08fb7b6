# The host's image with your plugin in /opt/plugins. Build it from the plugin's folder, as `sandmoat plugins new` makes
# it, with --build-arg SDK=IMAGE --build-arg HOST=IMAGE. Both images must be of one release.
ARG SDK
ARG HOST

FROM ${SDK} AS build
COPY . /source
RUN cmake -S /source -B /build -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=/plugins -DCMAKE_RUNTIME_OUTPUT_DIRECTORY=/plugins && \
    cmake --build /build --parallel "$(nproc)" && chmod -R a+rX /plugins
# The conformance suite. If it needs sandboxes or a server, leave it out with --build-arg CHECK=false.
ARG CHECK=true
RUN [ "$CHECK" = false ] || ctest --test-dir /build --output-on-failure --no-tests=error

FROM ${HOST}
COPY --from=build /plugins /opt/plugins
