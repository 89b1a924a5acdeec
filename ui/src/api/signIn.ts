// Signing in at an OpenID provider. The broker redeems the code, so no token reaches this page.
import { place, replaceAddress } from "../lib/location";
import { api } from "./client";
import type { Account } from "./types";

/** Kept by this tab while the browser is at the provider. */
const ATTEMPT_KEY = "coney.signing-in";

export interface LoginWays {
  password: boolean;
  resource_servers: { id: string; label?: string }[];
}

interface Attempt {
  resource_server: string;
  redirect_uri: string;
  state: string;
  code_verifier: string;
  address: string;
}

export async function goToProvider(server: string, address: string): Promise<void> {
  const redirect = new URL("js/oidc-oauth/login-callback.html", location.href).href;
  const client = { resource_server: server, redirect_uri: redirect };
  const { url, ...secrets } = await api.post<{ url: string }>("login/authorization", client);
  sessionStorage.setItem(ATTEMPT_KEY, JSON.stringify({ ...client, ...secrets, address }));
  location.assign(url);
}

export const isBackFromProvider = () => place.value.path[0] === "signed-in";

export async function finishSignIn(): Promise<Account> {
  const { code, state, error, error_description: description } = place.value.query;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT_KEY) ?? "null") as Attempt | null;
  sessionStorage.removeItem(ATTEMPT_KEY);
  replaceAddress(attempt?.address || "#/");
  // Otherwise a link could log its reader in as somebody else, or put words on this page.
  if (!attempt || attempt.state !== state) throw new Error("That sign-in was not begun in this tab. Try again.");
  if (!code) throw new Error(`The provider refused: ${description ?? error}`);
  return api.post<Account>("login/code", { ...attempt, code });
}
