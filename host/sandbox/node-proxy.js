// Loaded into every Node process of a sandbox. Node before 22.21 and 24.5 has no way to send `fetch` through a proxy,
// so this gives it a dispatcher that connects through the gateway. It loads nothing until the first call.
"use strict";

const dispatcher = Symbol.for("undici.globalDispatcher.1");

function openTunnel({ protocol, hostname, port }, done) {
  const secure = protocol === "https:";
  const host = hostname.replace(/^\[|\]$/g, "");
  const number = Number(port) || (secure ? 443 : 80);
  const net = require("node:net");
  const settle = (socket, event) => socket.once("error", done).once(event, () => done(null, socket.off("error", done)));
  const start = (socket) => {
    const servername = net.isIP(host) ? undefined : host;
    settle(require("node:tls").connect({ socket, host, port: number, servername }), "secureConnect");
  };

  const proxy = process.env[secure ? "https_proxy" : "http_proxy"];
  if (!proxy || (process.env.no_proxy ?? "").split(",").includes(host)) {
    return secure ? start() : settle(net.connect(number, host), "connect");
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${number}`;
  const request = require("node:http").request(proxy, { method: "CONNECT", path, headers: { host: path } });
  request.once("error", done).once("connect", ({ statusCode, statusMessage }, socket) => {
    if (statusCode === 200) return secure ? start(socket) : done(null, socket);
    socket.destroy();
    done(new Error(`the gateway answered ${statusCode}: ${statusMessage}`));
  });
  request.end();
}

if (typeof fetch === "function" && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  const original = fetch;
  let prepared = false;
  globalThis.fetch = function fetch(...parameters) {
    if (!prepared) {
      prepared = true;
      new Headers(); // Loads Node's own dispatcher, whose class is not exported.
      const Agent = globalThis[dispatcher]?.constructor;
      // A program that has chosen another kind keeps it.
      if (Agent?.name === "Agent") globalThis[dispatcher] = new Agent({ connect: openTunnel });
    }
    return original.apply(this, parameters);
  };
}
