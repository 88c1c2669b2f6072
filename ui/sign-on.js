// Single sign-on with OAuth 2: the authorization code flow with PKCE, the renewal of its token, and logging out.

import { get, logIn } from "./api.js";
import { session, setSession, storeSession } from "./session.js";

/**
 * @typedef {object} SignOnServer How to get a token for one resource server, as `/api/auth` describes it.
 * @property {string} id
 * @property {string} label
 * @property {string} oauth_provider_url
 * @property {string} [oauth_initiated_logon_type]
 * @property {string} oauth_metadata_url
 * @property {string} oauth_client_id
 * @property {string} oauth_scopes
 * @property {Record<string, string>} oauth_authorization_endpoint_params
 * @property {Record<string, string>} [oauth_token_endpoint_params]
 * @property {boolean} [broker_requests_tokens]
 * @property {string} authorization_endpoint
 * @property {string} token_endpoint
 * @property {string} [end_session_endpoint]
 */
/** @typedef {{ oauth_disable_basic_auth?: boolean, oauth_resource_servers?: Record<string, SignOnServer> }} SignOnSettings */
/** @typedef {{ access_token: string, refresh_token?: string, id_token?: string, expires_in?: number }} Tokens */
/** @typedef {{ server: SignOnServer, refreshToken?: string, idToken?: string, renewsAt: number | null }} SignOnState */

const ANSWER_PREFIX = "#sign-on?";
/** The key under which a login that has begun is kept, while the browser is at the provider. */
const PENDING_KEY = `sign-on ${location.pathname}`;
const RETRY_MS = 10_000;

/** @type {() => Promise<SignOnSettings>} */
export const signOnSettings = () => get(["auth"]).catch(() => ({}));

/** @type {(page: string) => string} */
const callback = (page) => new URL(`js/oidc-oauth/${page}-callback.html`, location.href).href;

/** @type {(bytes: Uint8Array) => string} */
const base64Url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const randomText = () => base64Url(crypto.getRandomValues(new Uint8Array(32)));

/**
 * @param {string} address
 * @param {Record<string, string>} parameters
 */
function goTo(address, parameters = {}) {
  const url = new URL(address);
  if (!["https:", "http:"].includes(url.protocol)) throw new Error("The identity provider names no web address.");
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  location.assign(url);
}

/** @type {(url: string, options?: RequestInit) => Promise<any>} */
async function askProvider(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(RETRY_MS) }).catch((cause) => {
    throw new Error("The identity provider does not answer.", { cause });
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const cause = answer.error_description ?? answer.reason ?? answer.error ?? `status ${response.status}`;
  throw new Error(`The identity provider refuses: ${cause}`);
}

/** @type {(server: SignOnServer, grant: Record<string, string>) => Promise<Tokens>} */
const requestTokens = (server, grant) =>
  askProvider(
    server.broker_requests_tokens ? `api/auth/token/${encodeURIComponent(server.id)}` : server.token_endpoint,
    {
      method: "POST",
      body: new URLSearchParams({ ...server.oauth_token_endpoint_params, client_id: server.oauth_client_id, ...grant }),
    },
  );

/**
 * Sends the browser to the identity provider.
 * @param {SignOnServer} given
 */
export async function beginSignOn(given) {
  if (given.oauth_initiated_logon_type === "idp_initiated") return goTo(given.oauth_provider_url);
  if (!isSecureContext) throw new Error("Single sign-on needs this page to be served over HTTPS.");
  const { authorization_endpoint, token_endpoint, end_session_endpoint } =
    given.authorization_endpoint && given.token_endpoint ? given : await askProvider(given.oauth_metadata_url);
  const server = Object.assign({ authorization_endpoint, token_endpoint, end_session_endpoint }, given);
  const [state, verifier] = [randomText(), randomText()];
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  sessionStorage.setItem(PENDING_KEY, JSON.stringify({ server, state, verifier, place: location.hash }));
  goTo(server.authorization_endpoint, {
    ...server.oauth_authorization_endpoint_params,
    response_type: "code",
    client_id: server.oauth_client_id,
    scope: server.oauth_scopes,
    redirect_uri: callback("login"),
    state,
    code_challenge: base64Url(new Uint8Array(digest)),
    code_challenge_method: "S256",
  });
}

/**
 * Logs in if the browser has just come back from the identity provider.
 * @param {SignOnSettings} settings
 */
export async function finishSignOn(settings) {
  if (!location.hash.startsWith(ANSWER_PREFIX)) return;
  const answer = new URLSearchParams(location.hash.slice(ANSWER_PREFIX.length));
  const pending = JSON.parse(sessionStorage.getItem(PENDING_KEY) ?? "null");
  sessionStorage.removeItem(PENDING_KEY);
  history.replaceState(null, "", location.pathname + (pending?.place ?? ""));

  const servers = Object.values(settings.oauth_resource_servers ?? {});
  const token = answer.get("access_token");
  if (token && servers.some((server) => server.oauth_initiated_logon_type === "idp_initiated")) {
    return logIn(`Bearer ${token}`);
  }
  // Without this check, another site could log the user in under its own account.
  if (!pending || answer.get("state") !== pending.state) throw new Error("This login was not started here.");
  const code = answer.get("code");
  if (!code)
    throw new Error(`The identity provider refuses: ${answer.get("error_description") ?? answer.get("error")}`);
  const grant = { code, code_verifier: pending.verifier, redirect_uri: callback("login") };
  const tokens = await requestTokens(pending.server, { grant_type: "authorization_code", ...grant });
  await logIn(`Bearer ${tokens.access_token}`, withTokens({ server: pending.server, renewsAt: null }, tokens));
}

/** A token is renewed after half of its life. @type {(earlier: SignOnState, tokens: Tokens) => SignOnState} */
const withTokens = (earlier, tokens) => ({
  server: earlier.server,
  refreshToken: tokens.refresh_token ?? earlier.refreshToken,
  idToken: tokens.id_token ?? earlier.idToken,
  renewsAt: tokens.expires_in ? Date.now() + tokens.expires_in * 500 : null,
});

/** If the renewal keeps failing, the session ends when the broker refuses the old token. */
export async function renewTokenIfDue() {
  const asked = session();
  const signOn = asked?.signOn;
  if (!signOn?.refreshToken || !asked || Date.now() < (signOn.renewsAt ?? Infinity)) return;
  storeSession({ ...asked, signOn: { ...signOn, renewsAt: Date.now() + RETRY_MS } });
  const grant = { grant_type: "refresh_token", refresh_token: signOn.refreshToken };
  const tokens = await requestTokens(signOn.server, grant).catch(() => null);
  const current = session();
  if (tokens && current?.authorization === asked.authorization) {
    storeSession({ ...current, authorization: `Bearer ${tokens.access_token}`, signOn: withTokens(signOn, tokens) });
  }
}

/** Also ends the session at the identity provider, if the login came from there. */
export function logOut() {
  const signOn = session()?.signOn;
  setSession(null);
  if (!signOn?.server.end_session_endpoint) return;
  goTo(signOn.server.end_session_endpoint, {
    client_id: signOn.server.oauth_client_id,
    post_logout_redirect_uri: callback("logout"),
    ...(signOn.idToken ? { id_token_hint: signOn.idToken } : {}),
  });
}
