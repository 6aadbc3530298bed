// The fixture's tools for the tasks extension, which exists only in 2026-07-28.
import { setTimeout as sleep } from "node:timers/promises";
import { INTERNAL_ERROR } from "@modelcontextprotocol/server";
import {
  declaresTasksExtension,
  InMemoryTaskStore,
  TasksExtension,
} from "@modelcontextprotocol/server/ext/tasks";
import { z } from "zod";
import { reply, text } from "./content.mjs";
import { ask, form, NAME } from "./questions.mjs";

const store = new InMemoryTaskStore();
export const tasks = new TasksExtension(store, { defaultPollIntervalMs: 100 });

/** Returns a new task at once, and settles it with the outcome of `work`. */
async function start(context, work) {
  const task = await tasks.create(context);
  const handle = store.handle(task.taskId);
  work(handle).then(
    (result) => handle.complete(result),
    ({ message }) => handle.signal.aborted || handle.fail({ code: INTERNAL_ERROR, message }),
  );
  return task;
}

const collect = (questions) => async (handle) =>
  reply(text(JSON.stringify(await handle.requireInput(questions))));

const confirm = (message) => form(message, { confirm: { type: "boolean" } });

export function addTasks(server) {
  server.registerTool(
    "greet",
    { description: "Greets, never as a task.", inputSchema: z.object({ name: z.string() }) },
    ({ name }) => reply(text(`Hello, ${name}!`)),
  );

  server.registerTool(
    "slow_compute",
    {
      description: "Waits, as a task if the client allows.",
      inputSchema: z.object({ seconds: z.number(), label: z.string().optional() }),
    },
    ({ seconds, label = "done" }, context) => {
      const wait = ({ signal }) => sleep(seconds * 1000, reply(text(label)), { signal });
      return declaresTasksExtension(context) ? start(context, wait) : wait(context.mcpReq);
    },
  );

  server.registerTool("failing_job", { description: "A task with a tool error." }, (context) =>
    start(context, () => sleep(100, { ...reply(text("failed on purpose")), isError: true })),
  );

  server.registerTool("protocol_error_job", { description: "A task that fails." }, (context) =>
    start(context, () => Promise.reject(new Error("broke on purpose"))),
  );

  server.registerTool(
    "confirm_delete",
    { description: "A task with one question.", inputSchema: z.object({ filename: z.string() }) },
    ({ filename }, context) => start(context, collect({ sure: confirm(`Delete ${filename}?`) })),
  );

  server.registerTool("multi_input", { description: "A task with two questions." }, (context) =>
    start(context, collect({ user_name: NAME, sure: confirm("Go ahead?") })),
  );

  server.registerTool("test_tool_with_task", { description: "Asks first." }, (context) =>
    ask({ user_name: NAME }, context, (answers) =>
      start(context, async () => reply(text(JSON.stringify(answers)))),
    ),
  );
}
