// runtime_node.js SECONDS: spends that much CPU time in JavaScript.
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

function step(table) {
  let sum = 0;
  for (let i = 0; i < 100000; i++) sum += table[i & 3];
  return sum;
}

function outer() {
  const end = process.cpuUsage().user + Number(process.argv[2]) * 1e6;
  while (process.cpuUsage().user < end) fibonacci(27 - step([0, 0, 0, 0]));
}

outer();
