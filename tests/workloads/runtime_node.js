// runtime_node.js SECONDS: spends that much CPU time in JavaScript.
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

function outer() {
  const end = process.cpuUsage().user + Number(process.argv[2]) * 1e6;
  while (process.cpuUsage().user < end) fibonacci(27);
}

outer();
