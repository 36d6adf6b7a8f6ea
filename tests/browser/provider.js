// A real OpenID Connect provider on loopback, for the tests of the web view: node provider.js PORT REDIRECT_URI
//
// Its login form takes any password. What is typed as the name is the user's email address and then their groups, with
// commas between them.

import Provider from "oidc-provider";

const [port, redirectUri] = process.argv.slice(2);

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "ballast", client_secret: "client-secret", redirect_uris: [redirectUri] }],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount(_context, accountId) {
    const [email, ...groups] = accountId.split(",");
    return { accountId, claims: () => ({ sub: accountId, email, email_verified: true, groups }) };
  },
}).listen(Number(port), "127.0.0.1");
