// Logging in and out, and finding out in good time that the session or the broker has gone.
import { withdrawNotices } from "../components/Toast";
import { forgetPlaces, replaceAddress } from "../lib/location";
import { Store } from "../lib/store";
import { account, api, noteSilenceSince, refusals, send, type ApiError } from "./client";
import { finishSignIn, goToProvider, isBackFromProvider } from "./signIn";
import type { Account } from "./types";
import { refreshAll } from "./useResource";

const CHECK_MS = 2000;
const SILENCE_MS = 3000;
/** Stored until the broker has confirmed a logout, so that no reload or other tab resumes that session. */
const LOGOUT_KEY = "coney.logging-out";
const UNCONFIRMED = "The broker has not yet confirmed the logout. Keep this page open until it has.";

/** Why the login page is shown, if that is not plain. */
export const loginNote = new Store("");

const otherTabs = new BroadcastChannel(`coney ${location.pathname}`);
/** The view that a user had when the session ended, to which only the same user returns. */
let interrupted: { user: string; address: string } | undefined;
/** Rises with each login and logout, which outdate the checks that are under way. */
let generation = 0;

function leave(note: string): void {
  generation++;
  account.set(null);
  loginNote.set(note);
  withdrawNotices();
  forgetPlaces();
  document.title = "Coney";
}

function enter(user: Account): void {
  if (interrupted?.user === user.name) replaceAddress(interrupted.address);
  interrupted = undefined;
  account.set(user);
}

function interrupt(user: Account, note: string): void {
  interrupted = { user: user.name, address: location.hash };
  leave(note);
}

const isLoggingOut = () => localStorage.getItem(LOGOUT_KEY) !== null;
let logout: Promise<void> | undefined;

function finishLogout(): Promise<void> {
  return (logout ??= send("DELETE", "login")
    .then(({ text }) => {
      localStorage.removeItem(LOGOUT_KEY);
      loginNote.set("");
      // The provider's own session would otherwise let the next person in with one click.
      if (text) location.assign((JSON.parse(text) as { end_session_url: string }).end_session_url);
    })
    .finally(() => (logout = undefined)));
}

export function logOut(): void {
  localStorage.setItem(LOGOUT_KEY, "true");
  leave(UNCONFIRMED);
  otherTabs.postMessage("logout");
  void check();
}

function begin(user: Account): void {
  generation++;
  enter(user);
  otherTabs.postMessage("login");
}

export async function logIn(username: string, password: string): Promise<void> {
  if (isLoggingOut()) await finishLogout();
  begin(await api.post<Account>("login", { username, password }));
}

export async function signIn(resourceServer: string): Promise<void> {
  if (isLoggingOut()) await finishLogout();
  await goToProvider(resourceServer, location.hash);
}

async function check(): Promise<void> {
  if (isLoggingOut()) {
    if (account.value !== null) leave(UNCONFIRMED);
    return finishLogout().catch(() => {});
  }
  if (account.value === null) return;

  const [asked, askedAt] = [generation, Date.now()];
  const timer = setTimeout(() => noteSilenceSince(askedAt), SILENCE_MS);
  const answer = await api.get<Account>("whoami").catch((error: ApiError) => error);
  clearTimeout(timer);
  const user = account.value;
  if (asked !== generation) return;
  if (answer instanceof Error) {
    if (answer.status !== 401) return loginNote.set(user ? "" : answer.message);
    if (user) return interrupt(user, "Your session has ended. Log in to go on where you were.");
    loginNote.set("");
    account.set(null);
  } else if (user && user.name !== answer.name) {
    interrupt(user, "Another tab has logged in as a different user, which ended the session here.");
  } else if (JSON.stringify(user) !== JSON.stringify(answer)) {
    enter(answer);
    refreshAll(); // rights have changed, or nodes have come or gone
  }
}

/** The question needs no other node, so it also tells a frozen broker from one that waits for another. */
export async function watchSession(): Promise<never> {
  otherTabs.onmessage = ({ data }) => (data === "logout" ? leave("You logged out in another tab.") : void check());
  refusals.listen(() => void check());
  if (isBackFromProvider())
    await finishSignIn().then(begin, ({ message }: Error) => {
      account.set(null);
      loginNote.set(message);
    });
  for (;;) {
    await check();
    await new Promise((resolve) => setTimeout(resolve, CHECK_MS));
  }
}
