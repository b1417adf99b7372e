// Fits and predicts through the types in `plaintree.d.ts`, which openapi-typescript makes from /openapi.json.
import createClient from "openapi-fetch";
import type { components, paths } from "./plaintree.js";

export async function fitAndPredict(baseUrl: string, name: string) {
  const client = createClient<paths>({ baseUrl });
  const rows = Array.from({ length: 48 }, (_, months) => ({ months, left: months < 12 ? "yes" : "no" }));

  const fit = () =>
    client.POST("/fit", {
      params: { header: { "Idempotency-Key": name } },
      body: { name, target: "left", rows, algorithm: "cart", params: { max_depth: 1 }, wait: 300 },
    });
  const [first, retried] = [await fit(), await fit()];
  if (first.error) throw new Error(first.error.detail);

  const answer = await client.POST("/predict", { body: { model: first.data.ref, rows: [{ months: 3 }, { months: 20 }] } });
  if (answer.error) throw new Error(answer.error.detail);

  const sql = await client.GET("/models/{ref}/export", {
    params: { path: { ref: name }, query: { format: "sql", dialect: "postgresql" } },
    parseAs: "text",
  });
  const refused = await client.POST("/predict", { body: { model: name, rows: [{ month: 3 }] } });

  return {
    refs: [first.data.ref, retried.data?.ref, answer.data.model],
    leaves: first.data.size?.leaves,
    predictions: answer.data.predictions.map((row) => [row.prediction, row.reason]),
    sql: sql.data,
    refusal: [refused.error?.status, refused.error?.errors[0]?.field],
  };
}

type Fit = components["schemas"]["FitRequest"];

// The compiler fails if it finds one of these acceptable.
export const mistakes: Fit[] = [
  // @ts-expect-error: no such algorithm
  { name: "m", target: "y", algorithm: "kart" },
  // @ts-expect-error: no such setting
  { name: "m", target: "y", params: { max_dept: 3 } },
  // @ts-expect-error: a depth is a number
  { name: "m", target: "y", params: { max_depth: "3" } },
  // @ts-expect-error: a fit needs a name
  { target: "y" },
];
