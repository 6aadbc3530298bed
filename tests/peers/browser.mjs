// A person with headless Chromium, who signs in and agrees to everything.
//
//   [SCREENSHOTS=DIR] node browser.mjs
//
// Prints {"url"} when ready. README.md describes what to post to it.
import { announce, listen } from "./lifecycle.mjs";
import { execSync } from "node:child_process";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium || command -v chromium-browser").toString().trim(),
  // The provider's pages ask for a font from the internet.
  args: ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const contexts = new Map();
const seen = { titles: [], complaints: [] };

async function photograph(page, title) {
  const name = `${process.env.SCREENSHOTS}/${title.split(" · ")[0].replace(/\W+/g, "-")}`;
  for (const [colorScheme, width] of [["dark", 375], ["light", 1000]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 640 });
    await page.screenshot({ path: `${name}-${colorScheme}.png`, fullPage: true });
  }
}

/** Notes a page of the gateway's, and what is wrong with it on a phone. */
async function inspect(page) {
  const title = await page.title();
  if (!title.endsWith("perpro")) return;
  seen.titles.push(title);
  await page.setViewportSize({ width: 320, height: 640 });
  if (await page.evaluate("document.documentElement.scrollWidth > 320")) {
    seen.complaints.push(`${title} scrolls sideways`);
  }
  if (process.env.SCREENSHOTS) await photograph(page, title);
}

async function visit({ url, person, fill = {}, press }) {
  if (!contexts.has(person)) contexts.set(person, await browser.newContext());
  const page = await contexts.get(person).newPage();
  page.on("dialog", (dialog) => (seen.complaints.push("a script ran"), dialog.dismiss()));
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) seen.complaints.push(message.text());
  });
  await page.goto(url);
  for (;;) {
    await inspect(page);
    for (const [name, value] of Object.entries({ login: person, password: "any", ...fill })) {
      for (const field of await page.locator(`input[name=${name}]`).all()) await field.fill(value);
    }
    const name = new RegExp(press ?? "^(Sign.in|Continue.*|Allow|Agree|Link|Approve once)$");
    const button = page.getByRole("button", { name }).first();
    if ((await button.count()) === 0) break;
    await Promise.all([page.waitForEvent("load"), button.press("Enter")]);
  }
  const arrived = { url: page.url(), text: await page.innerText("body") };
  await page.close();
  return arrived;
}

const server = createServer(async (request, response) => {
  if (request.method !== "POST") return response.end("Back at the client.");
  const job = await json(request);
  response.end(JSON.stringify(job.url ? await visit(job) : seen));
});
announce(await listen(server));
