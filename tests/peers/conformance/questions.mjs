// The fixture's tools and prompt that ask the client for input. All return `input_required`; in a
// 2025-11-25 session the SDK sends the questions as requests instead, and calls the handler again.
import { randomBytes } from "node:crypto";
import {
  CLIENT_CAPABILITIES_META_KEY,
  createRequestStateCodec,
  inputRequired,
  inputResponse,
} from "@modelcontextprotocol/server";
import { z } from "zod";
import { messages, reply, text } from "./content.mjs";

export const requestState = createRequestStateCodec({ key: randomBytes(32) });

export const form = (message, properties, required = Object.keys(properties)) =>
  inputRequired.elicit({ message, requestedSchema: { type: "object", properties, required } });

const sample = (prompt) =>
  inputRequired.createMessage({ ...messages(text(prompt)), maxTokens: 100 });

const string = { type: "string" };
const choices = (...values) => ({ ...string, enum: values });
const titled = (...values) => values.map((value) => ({ const: value, title: value.toUpperCase() }));

export const NAME = form("Who are you?", { name: string });
const COLOR = form("Pick a colour.", { color: string });
const CONFIRM = form("Go ahead?", { ok: { type: "boolean" } });
const GREETING = sample("Say hello.");
const ROOTS = inputRequired.listRoots();

const DEFAULTS = {
  name: { ...string, default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { ...choices("active", "inactive", "pending"), default: "active" },
  verified: { type: "boolean", default: true },
};

const ENUMS = {
  untitledSingle: choices("option1", "option2", "option3"),
  titledSingle: { ...string, oneOf: titled("value1", "value2", "value3") },
  legacyEnum: { ...choices("opt1", "opt2", "opt3"), enumNames: ["One", "Two", "Three"] },
  untitledMulti: { type: "array", items: choices("option1", "option2", "option3") },
  titledMulti: { type: "array", items: { anyOf: titled("value1", "value2", "value3") } },
};

// Each tool's questions, all asked at once and without state.
const ONE_ROUND = {
  test_elicitation_sep1034_defaults: { profile: form("Check these.", DEFAULTS, []) },
  test_elicitation_sep1330_enums: { picks: form("Choose.", ENUMS, []) },
  test_input_required_result_elicitation: { user_name: NAME },
  test_input_required_result_sampling: { capital_question: sample("Name a capital.") },
  test_input_required_result_list_roots: { client_roots: ROOTS },
  test_streaming_elicitation: { user_name: NAME },
  // The suite calls this one without declaring sampling, and the SDK refuses.
  test_missing_capability: { greeting: GREETING },
};

// Each tool's rounds of questions. Signed state carries the answers from one to the next.
const WITH_STATE = {
  test_input_required_result_request_state: [{ confirm: CONFIRM }],
  test_input_required_result_tampered_state: [{ confirm: CONFIRM }],
  test_input_required_result_multi_round: [{ step1: NAME }, { step2: COLOR }],
  test_input_required_result_multiple_inputs: [
    { user_name: NAME, greeting: GREETING, client_roots: ROOTS },
  ],
};

const show = (answers) => reply(text(JSON.stringify(answers)));

/** The request's answers to these questions, or undefined unless it has them all. */
function answersTo(questions, { mcpReq: { inputResponses } }) {
  const keys = Object.keys(questions);
  if (keys.some((key) => inputResponse(inputResponses, key).kind === "missing")) return undefined;
  return Object.fromEntries(keys.map((key) => [key, inputResponses[key]]));
}

/** Asks until every question has an answer, then returns what `finish` makes of them. */
export function ask(questions, context, finish = show) {
  const answers = answersTo(questions, context);
  return answers ? finish(answers) : inputRequired({ inputRequests: questions });
}

async function askInRounds(rounds, context) {
  const earlier = context.mcpReq.requestState();
  const latest = earlier && answersTo(rounds[earlier.length], context);
  const answered = latest ? [...earlier, latest] : (earlier ?? []);
  if (answered.length === rounds.length) return show(Object.assign({}, ...answered));
  return inputRequired({
    inputRequests: rounds[answered.length],
    requestState: await requestState.mint(answered),
  });
}

export function addQuestions(server) {
  const description = "Asks the client for input and returns the answers.";

  for (const [name, questions] of Object.entries(ONE_ROUND)) {
    server.registerTool(name, { description }, (context) => ask(questions, context));
  }

  for (const [name, rounds] of Object.entries(WITH_STATE)) {
    server.registerTool(name, { description }, (context) => askInRounds(rounds, context));
  }

  server.registerTool(
    "test_sampling",
    { description, inputSchema: z.object({ prompt: z.string() }) },
    ({ prompt }, context) => ask({ completion: sample(prompt) }, context),
  );

  server.registerTool(
    "test_elicitation",
    { description, inputSchema: z.object({ message: z.string() }) },
    ({ message }, context) =>
      ask({ account: form(message, { username: string, email: string }) }, context),
  );

  server.registerTool("test_input_required_result_capabilities", { description }, (context) => {
    const declared =
      context.mcpReq.envelope?.[CLIENT_CAPABILITIES_META_KEY] ??
      server.server.getClientCapabilities();
    const questions = Object.entries({ elicitation: NAME, sampling: GREETING, roots: ROOTS });
    return ask(Object.fromEntries(questions.filter(([needs]) => declared?.[needs])), context);
  });

  server.registerPrompt("test_input_required_result_prompt", { description }, (context) =>
    ask({ user_context: form("About what?", { context: string }) }, context, (answers) =>
      messages(text(JSON.stringify(answers))),
    ),
  );
}
