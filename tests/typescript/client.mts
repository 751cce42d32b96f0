// Calls the `typed` program through types that openapi-typescript has made from its document.
import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

type Same<A, B> = [A] extends [B] ? ([B] extends [A] ? true : false) : false;
type Failure = { code: number; messages: string[] };

const client = createClient<paths>({ baseUrl: process.argv[2] });
const cancel = (id: number, reason: string) =>
  client.POST("/api/v2/orders/{id}:cancel", { params: { path: { id } }, body: { reason } });
const find = (id: number) => client.GET("/api/v1/orders/{id}", { params: { path: { id } } });

type Answers = paths["/api/v2/orders/{id}:cancel"]["post"]["responses"];
true satisfies Same<Answers[202]["content"]["application/json"], { ticket: string }>;
true satisfies Same<Answers[409]["content"]["application/json"], Failure>;
true satisfies Same<Extract<keyof Answers, 200>, never>;
true satisfies Same<keyof components["schemas"], "Cancellation" | "Failure" | "Order" | "Receipt">;

const accepted = await cancel(2, "too late");
true satisfies Same<typeof accepted.data, { ticket: string } | undefined>;
true satisfies Same<typeof accepted.error, Failure | undefined>;
assert.deepEqual([accepted.response.status, accepted.data], [202, { ticket: "2 too late" }]);

const found = await find(3);
true satisfies Same<typeof found.data, { id: number; note: string | null } | undefined>;
assert.deepEqual([found.data, found.response.headers.get("x-total")], [{ id: 3, note: null }, "7"]);
assert.equal((await client.GET("/api/v1/orders/help", { parseAs: "text" })).data, "<p>Help</p>");

for (const [code, call] of [[409, cancel(1, "too late")], [422, cancel(2, "")], [404, find(11)], [400, find(-1)], [500, find(500)]] as const) {
  const { data, error, response } = await call;
  assert.deepEqual([response.status, response.headers.get("content-type"), data], [code, "application/json", undefined]);
  assert.deepEqual([Object.keys(error ?? {}), error?.code], [["code", "messages"], code]);
  assert(error?.messages.every((message) => typeof message === "string"));
}
console.log("typescript: the client's types and answers agree");
