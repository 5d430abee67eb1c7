// Drives the client of @a2a-js/sdk over the line protocol that ../serve.py describes.

import console from "node:console";
import process from "node:process";
import { createInterface } from "node:readline";

import * as a2a from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import * as errors from "@a2a-js/sdk/errors";

/**
 * @typedef {Record<string, any>} Json
 * @typedef {{id: number, op: string, url: string, token: string, binding: string, params: Json}} Call
 */

// The SDK logs a failed signature check, and standard output carries the protocol.
console.debug = console.error;

const TRANSPORTS = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory };

/** For each operation: the client's method, then the codecs of its request and its result. */
const UNARY = {
  get: ["getTask", a2a.GetTaskRequest, a2a.Task],
  list: ["listTasks", a2a.ListTasksRequest, a2a.ListTasksResponse],
  cancel: ["cancelTask", a2a.CancelTaskRequest, a2a.Task],
  set_push: [
    "createTaskPushNotificationConfig",
    a2a.TaskPushNotificationConfig,
    a2a.TaskPushNotificationConfig,
  ],
  get_push: [
    "getTaskPushNotificationConfig",
    a2a.GetTaskPushNotificationConfigRequest,
    a2a.TaskPushNotificationConfig,
  ],
  list_push: [
    "listTaskPushNotificationConfig",
    a2a.ListTaskPushNotificationConfigsRequest,
    a2a.ListTaskPushNotificationConfigsResponse,
  ],
  delete_push: ["deleteTaskPushNotificationConfig", a2a.DeleteTaskPushNotificationConfigRequest],
};
const STREAMING = {
  stream: ["sendMessageStream", a2a.SendMessageRequest],
  subscribe: ["resubscribeTask", a2a.SubscribeToTaskRequest],
};

/**
 * @param {Call} call
 * @returns {AsyncGenerator<Json>}
 */
async function* perform({ op, url, token, binding, params }) {
  const factory = new ClientFactory({ transports: [new TRANSPORTS[binding]()] });
  const client = await factory.createFromUrl(`${url}/`);
  const options = { serviceParameters: { Authorization: `Bearer ${token}` } };
  const dumpCard = (card) => a2a.AgentCard.toJSON(card);

  if (op === "card") {
    yield dumpCard(client.agentCard);
  } else if (op === "extended_card") {
    // Otherwise the SDK would not ask an agent whose card offers none.
    client.agentCard.capabilities.extendedAgentCard = true;
    yield dumpCard(await client.getAgentCard(options));
  } else if (op === "verify_card") {
    const verify = a2a.verifyAgentCardSignature(async (kid) =>
      params.jwks.keys.find((key) => key.kid === kid),
    );
    await verify({ ...client.agentCard, ...params.changes });
    yield dumpCard(client.agentCard);
  } else if (op === "send") {
    const result = await client.sendMessage(a2a.SendMessageRequest.fromJSON(params), options);
    yield "messageId" in result
      ? { message: a2a.Message.toJSON(result) }
      : { task: a2a.Task.toJSON(result) };
  } else if (op in STREAMING) {
    const [method, request] = STREAMING[op];
    for await (const event of client[method](request.fromJSON(params), options)) {
      yield a2a.StreamResponse.toJSON(event);
    }
  } else {
    const [method, request, response] = UNARY[op];
    const result = await client[method](request.fromJSON(params), options);
    yield response?.toJSON(result) ?? {};
  }
}

/**
 * The JSON-RPC code of the error type that the SDK raised, whichever the binding.
 * @param {Error & {envelopeCode?: number}} error
 * @returns {number | null}
 */
function errorCode(error) {
  // An error inside a stream is wrapped in a plain Error.
  if (error.cause instanceof Error) return errorCode(error.cause);
  if (error.envelopeCode) return error.envelopeCode;
  return error.name in errors ? errors.toJsonRpcError(new errors[error.name]()).code : null;
}

/** @param {Call} call */
async function answer(call) {
  const write = (line) => process.stdout.write(`${JSON.stringify({ id: call.id, ...line })}\n`);
  try {
    for await (const value of perform(call)) write({ value });
    write({ end: true });
  } catch (error) {
    const message = error.statusCode ? `HTTP ${error.statusCode}: ${error.message}` : error.message;
    write({ error: { type: error.name, message, code: errorCode(error) } });
  }
}

for await (const line of createInterface({ input: process.stdin })) void answer(JSON.parse(line));
