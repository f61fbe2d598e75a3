let turn = Promise.resolve();

// One request at a time, so that an older answer never overwrites a newer one.
export const inTurn = (work) => (turn = turn.then(work, work));

// An error is `final` where sending the same again would be no use.
export async function call(method, path, body) {
  const sent = body instanceof FormData ? body : JSON.stringify(body);
  let response, reply;
  try {
    // After Back, Firefox would answer from its cache.
    response = await fetch(path, {
      method,
      body: sent,
      cache: "no-store",
      signal: AbortSignal.timeout(20000),
    });
    reply = await response.json();
  } catch {
    throw new Error("The gateway is not answering.");
  }
  if (response.ok) return reply;
  throw Object.assign(new Error(reply.error.message), { final: response.status < 500 });
}
