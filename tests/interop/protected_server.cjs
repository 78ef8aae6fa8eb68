// An MCP server at ORIGIN/mcp, and the oidc-provider that guards it, on another port.
// Each line of output that is JSON tells the tests of something that the provider did.
const http = require("node:http");
const { Provider, errors } = require("oidc-provider");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const origin = `http://127.0.0.1:${process.env.PORT}`;
const resource = `${origin}/mcp`;
const metadataPath = "/.well-known/oauth-protected-resource/mcp";
const tell = (event, facts) => console.log(JSON.stringify({ event, ...facts }));

const authorizationServer = http.createServer().listen(0);
// Another site than Covey's, so that the browser applies its cross-site rules to cookies.
const issuer = `http://localhost:${authorizationServer.address().port}`;
const provider = new Provider(issuer, {
  scopes: ["openid", "offline_access", "notes:read", "notes:write"],
  pkce: { required: () => true },
  rotateRefreshToken: true,
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo(_, indicator) {
        if (indicator !== resource) throw new errors.InvalidTarget();
        return { scope: "notes:read notes:write", audience: resource, accessTokenFormat: "opaque" };
      },
    },
  },
});
provider.use(async (ctx, next) => {
  await next();
  // Its sign-in pages import a web font.
  if (typeof ctx.body === "string") ctx.body = ctx.body.replace(/@import url\(.*?\);/, "");
});
authorizationServer.on("request", provider.callback());

const accessTokens = [];
provider.on("access_token.saved", (token) => accessTokens.push(token));
provider.on("registration_create.success", (_, client) => tell("registered", { name: client.clientName }));
provider.on("authorization.success", (ctx) => tell("authorized", ctx.oidc.params));
provider.on("grant.success", (ctx) => tell("granted", { ...ctx.oidc.params, issued: ctx.body }));
provider.on("grant.error", (_, error) => tell("refused", { error: error.error }));
provider.on("grant.revoked", (ctx) => tell("revoked", { route: ctx.oidc.route }));

const notes = [];

async function serveMcp(request, response) {
  const challenge = (status, params) =>
    response.writeHead(status, { "www-authenticate": `Bearer ${params}, resource_metadata="${origin}${metadataPath}"` }).end();
  const token = await provider.AccessToken.find(request.headers.authorization?.replace(/^Bearer /, "") ?? "");
  if (token?.aud !== resource) return challenge(401, 'scope="notes:read"');
  if (request.method !== "POST") return response.writeHead(405).end();

  const body = JSON.parse(Buffer.concat(await request.toArray()));
  const needed = body.params?.name === "add_note" ? "notes:write" : "notes:read";
  if (!token.scopes.has(needed)) return challenge(403, `error="insufficient_scope", scope="${needed}"`);

  const text = (text) => ({ content: [{ type: "text", text }] });
  const server = new McpServer({ name: "notes", version: "1.0.0" });
  server.registerTool("whoami", {}, () => text(token.accountId));
  server.registerTool("add_note", {}, () => text(`note ${notes.push(token.accountId)}`));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response, body);
}

const routes = {
  "/mcp": serveMcp,
  [metadataPath]: (_, response) =>
    response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify({ resource, authorization_servers: [issuer] })),
  "/expire-access-tokens": async (_, response) => {
    await Promise.all(accessTokens.splice(0).map((token) => token.destroy()));
    response.end();
  },
  "/withdraw-consent": async (_, response) => {
    for (const token of accessTokens.splice(0)) {
      await (await provider.Grant.find(token.grantId))?.destroy();
      await token.destroy();
    }
    response.end();
  },
};
const notFound = (_, response) => response.writeHead(404).end();
http.createServer((request, response) => (routes[request.url] ?? notFound)(request, response)).listen(process.env.PORT);
