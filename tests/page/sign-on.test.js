// Single sign-on against an identity provider of our own, on loopback.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { browser, press, program, sees } from "./harness.js";

const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const encoded = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

function token(scope = "mq.tag:monitoring") {
  const claims = { sub: "ada", aud: "mq", scope, exp: Math.floor(Date.now() / 1000) + 3600 };
  const signed = `${encoded({ alg: "RS256", kid: "k" })}.${encoded(claims)}`;
  return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
}

/** The forms that the token endpoint has been sent. */
const grants = [];
let challenge;

const provider = createServer(async (request, response) => {
  const { pathname, searchParams: query } = new URL(request.url, issuer);
  const json = (body, status = 200) =>
    response.writeHead(status, { "access-control-allow-origin": "*" }).end(JSON.stringify(body));
  if (pathname === "/.well-known/openid-configuration") {
    const endpoints = ["authorization_endpoint", "token_endpoint", "end_session_endpoint", "jwks_uri"];
    return json(Object.fromEntries(endpoints.map((name) => [name, `${issuer}/${name}`])));
  }
  if (pathname === "/jwks_uri") return json({ keys: [{ ...publicKey.export({ format: "jwk" }), kid: "k" }] });
  if (pathname === "/authorization_endpoint") {
    challenge = query.get("code_challenge");
    const location = `${query.get("redirect_uri")}?code=c&state=${query.get("state")}`;
    return response.writeHead(302, { location }).end();
  }
  if (pathname === "/end_session_endpoint") {
    grants.push({ ended: query.get("id_token_hint") });
    return response.writeHead(302, { location: query.get("post_logout_redirect_uri") }).end();
  }
  const form = Object.fromEntries(new URLSearchParams(await text(request)));
  grants.push(form);
  const isProved =
    createHash("sha256")
      .update(form.code_verifier ?? "")
      .digest("base64url") === challenge;
  if (form.refresh_token === "r") return json({ access_token: token("mq.tag:administrator") });
  if (!isProved) return json({ error: "invalid_grant" }, 400);
  return json({ access_token: token(), refresh_token: "r", id_token: "i", expires_in: 2 });
});
await once(provider.listen(0, "127.0.0.1"), "listening");
const issuer = `http://127.0.0.1:${provider.address().port}`;
after(() => provider.close());

/** Starts a broker below a path prefix with these further settings, and opens its page. */
async function open(context, settings) {
  const data = await mkdtemp(join(tmpdir(), "springhare-sign-on-"));
  const shared = `auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = mq\nauth_oauth2.issuer = ${issuer}
    management.path_prefix = /mq\nmanagement.oauth_enabled = true\nmanagement.oauth_client_id = page\n`;
  await writeFile(join(data, "rabbitmq.conf"), shared + settings);
  const flags = "--config rabbitmq.conf --amqp 127.0.0.1:0 --http 127.0.0.1:0 --shards 1".split(" ");
  const broker = spawn(program, flags, { cwd: data, stdio: ["ignore", "pipe", "inherit"] });
  const tab = await browser.newPage();
  context.after(async () => {
    await tab.close();
    broker.kill();
    await once(broker, "close");
    await rm(data, { recursive: true });
  });
  const [ready] = await once(createInterface(broker.stdout), "line");
  const site = `${/http:\/\/[\d.:]+/.exec(ready)[0]}/mq/`;
  grants.length = 0;
  await tab.goto(`${site}#/queues`);
  return { tab, site };
}

test("a user signs on, gets a renewed token, and logs out at the provider too", async (context) => {
  const { tab } = await open(context, "");
  await sees(tab, "Log in with mq");
  assert.equal(await tab.getByLabel("Password").count(), 0);
  await press(tab, "Log in with mq");
  await sees(tab, "Queues", "h1");
  await sees(tab, "ada", "footer");

  await tab.waitForResponse((response) => response.request().postData()?.includes("refresh_token=r") ?? false);
  await tab.waitForFunction(`JSON.parse(sessionStorage.getItem("session /mq/")).signOn.renewsAt === null`);
  await tab.reload();
  await sees(tab, "Users", "nav");

  const loggedOut = tab.waitForResponse(/logout-callback/);
  await press(tab, "Log out");
  await loggedOut;
  await sees(tab, "Log in with mq");
  assert.deepEqual(grants.at(-1), { ended: "i" });
});

test("a client's secret reaches the provider and no browser", async (context) => {
  const { tab, site } = await open(context, "management.oauth_client_secret = hush");
  await press(tab, "Log in with mq");
  await sees(tab, "Queues", "h1");
  assert.equal(grants[0].client_secret, "hush");
  assert.doesNotMatch(await (await fetch(`${site}api/auth`)).text(), /hush/);
  const own = await fetch(`${site}api/auth/token/mq`, { method: "POST", body: "grant_type=client_credentials" });
  assert.equal(own.status, 400);
});

test("a login that this tab has not started is refused", async (context) => {
  const { tab, site } = await open(context, "management.oauth_disable_basic_auth = false");
  for (const query of ["code=c&state=forged", `access_token=${token()}`]) {
    await tab.goto(`${site}js/oidc-oauth/login-callback.html?${query}`);
    await sees(tab, "This login was not started here.");
  }
  assert.equal(await tab.getByLabel("Password").count(), 1);
  assert.deepEqual(grants, []);
});

test("a portal can post a token", async (context) => {
  const { tab, site } = await open(context, "management.oauth_initiated_logon_type = idp_initiated");
  await tab.goto("about:blank");
  const field = `<input name="access_token" value="${token()}">`;
  await tab.setContent(`<form method="post" action="${site}login">${field}<button>Go</button></form>`);
  await press(tab, "Go");
  await sees(tab, "Overview", "h1");
  assert.equal(tab.url(), site);
});
