/**
 * A current ClickHouse for test_push.py: runs, in the npm package chdb, each statement that comes
 * as a line of JSON on stdin, and answers with a line of JSON.
 */
const readline = require("node:readline");
const { Session } = require(process.argv[2]);

async function serve() {
  const session = new Session(process.argv[3]);
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { sql, format } = JSON.parse(line);
    try {
      const result = await session.queryAsync(sql, { format });
      console.log(JSON.stringify({ rows: Buffer.from(result.bytes()).toString("base64") }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message }));
    }
  }
}

serve();
