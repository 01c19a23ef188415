// Makes calls with the `openai` npm package: one JSON line in for each, and one line out.
// This is CommonJS because only `require` finds packages through NODE_PATH.

const { createInterface } = require("node:readline");
const { APIError, OpenAI } = require("openai");

async function send({ url, key, api, mode, params }) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: key });
  const resource = api === "chat" ? client.chat.completions : client.responses;
  if (mode === "plain") {
    return [await resource.create(params)];
  }
  if (mode === "assembled") {
    const stream = resource.stream(params);
    return [await (api === "chat" ? stream.finalChatCompletion() : stream.finalResponse())];
  }
  const events = [];
  for await (const event of await resource.create({ ...params, stream: true })) {
    events.push(event);
  }
  return events;
}

async function outcome(call) {
  try {
    return { replies: await send(call) };
  } catch (thrown) {
    if (!(thrown instanceof APIError)) {
      return { crash: thrown.stack };
    }
    const { status = null, message, error = {} } = thrown;
    return { failure: { kind: thrown.constructor.name, status, message, error } };
  }
}

async function main() {
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await outcome(JSON.parse(line))));
  }
}

main();
