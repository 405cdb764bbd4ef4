// An OpenID provider on loopback, for trying out a gateway: node provider.cjs [PORT]
// It prints its issuer. The accounts in people.json sign in with any password, and any client may
// register, so never let others reach it. Its key and its records last as long as the process.
const { generateKeyPairSync, randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { Provider } = require("oidc-provider");

const people = new Map(Object.entries(require("./people.json")));
const HOUR = 3600;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const configuration = {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", "mcp"],
  ttl: { AccessToken: (_, token) => people.get(token.accountId)?.token_seconds ?? HOUR,
    Grant: 24 * HOUR, IdToken: HOUR, Interaction: HOUR, RefreshToken: 24 * HOUR, Session: 24 * HOUR },
  findAccount: (_, id) => people.has(id) ? { accountId: id, claims: () => ({ sub: id }) } : undefined,
  extraTokenClaims: (_, token) => ({ groups: people.get(token.accountId)?.groups }),
  features: {
    registration: { enabled: true },
    // A client names the gateway's URL as its resource, and gets a JWT with that audience.
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt" }),
    },
  },
};

const server = createServer().listen(Number(process.argv[2] ?? 0), "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  server.on("request", new Provider(issuer, configuration).callback());
  console.log(issuer);
});
