// A real OpenID Connect provider, npm's oidc-provider, on loopback. Its pages are ours, since its own load a font from
// elsewhere. Usage: node oidc_provider.mjs NODE_MODULES SETTINGS_AS_JSON
import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const { default: Provider } = await import(`${process.argv[2]}/oidc-provider/lib/index.js`);
const { port, keys, life, people, client } = JSON.parse(process.argv[3]);

// A key keeps its value across restarts. One whose name starts with "ec" is on the curve P-256.
function keyNamed(kid) {
  if (!existsSync(`${kid}.pem`)) {
    const type = kid.startsWith("ec") ? "ec" : "rsa";
    const { privateKey } = generateKeyPairSync(type, { modulusLength: 2048, namedCurve: "P-256" });
    writeFileSync(`${kid}.json`, JSON.stringify(privateKey.export({ format: "jwk" })));
    writeFileSync(`${kid}.pem`, privateKey.export({ format: "pem", type: "pkcs8" }));
  }
  return { ...JSON.parse(readFileSync(`${kid}.json`, "utf8")), kid };
}

const page = (body) => `<!doctype html><title>Provider</title><link rel="icon" href="/none">${body}`;
const show = (context, body) => void (context.body = page(body));
const submit = (form) => `<button form="${form}">Continue</button>`;

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: keys.map(keyNamed) },
  cookies: { keys: ["only for tests"] },
  clients: [
    {
      client_id: "sandmoat",
      token_endpoint_auth_method: "none",
      // A native client's redirect may lead to any port of the loopback address.
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/"],
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
      ...client,
    },
  ],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  ttl: { IdToken: life, AccessToken: life },
  findAccount: (context, id) => ({ accountId: id, claims: () => ({ sub: id, ...people[id] }) }),
  renderError: (context, out) => show(context, JSON.stringify(out)),
  features: {
    devInteractions: { enabled: false },
    deviceFlow: {
      enabled: true,
      userCodeInputSource: (context, form) => show(context, form + submit("op.deviceInputForm")),
      userCodeConfirmSource: (context, form) => show(context, form + submit("op.deviceConfirmForm")),
      successSource: (context) => show(context, "You are signed in."),
    },
  },
});

async function interact(request, response) {
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end(page('<form method="post"><label>Name <input name="name"></label><button>Go</button></form>'));
  }
  const accountId = new URLSearchParams(await text(request)).get("name");
  const grant = new provider.Grant({ accountId, clientId: "sandmoat" });
  grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer((request, response) => {
  console.log(request.method, request.url);
  return request.url.startsWith("/interaction/") ? interact(request, response) : serve(request, response);
}).listen(port, "127.0.0.1", () => console.log("listening"));
