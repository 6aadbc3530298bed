// What a TypeScript client needs to sign in and to open links, with browser.mjs as its user.
// A module, not a program.

export function signIn({ browser, person }) {
  const kept = {};
  const redirectUrl = `${browser}/callback`;
  const open = async (url) => {
    const body = JSON.stringify({ url: String(url), person });
    return new URL((await (await fetch(browser, { method: "POST", body })).json()).url);
  };
  const pair = (read, write) => ({
    [read]: () => kept[read],
    [write]: (value) => void (kept[read] = value),
  });
  const authProvider = {
    redirectUrl,
    clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
    ...pair("clientInformation", "saveClientInformation"),
    ...pair("tokens", "saveTokens"),
    ...pair("codeVerifier", "saveCodeVerifier"),
    ...pair("discoveryState", "saveDiscoveryState"),
    async redirectToAuthorization(url) {
      kept.callback = (await open(url)).searchParams;
      kept.logins = (kept.logins ?? 0) + 1;
    },
  };
  return { authProvider, open, kept };
}
