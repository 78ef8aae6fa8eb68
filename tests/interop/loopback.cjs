// Preloaded into outside servers, which would otherwise listen on every interface.
const net = require("node:net");

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  if (!/^\d+$/.test(String(port))) throw new Error(`Cannot pin listen(${JSON.stringify(port)}) to loopback`);
  // Given a host, Node binds only after a lookup, but these servers read address() at once.
  const handle = net._createServerHandle("127.0.0.1", Number(port), 4);
  if (typeof handle === "number") throw new Error(`Cannot bind 127.0.0.1:${port}: errno ${handle}`);
  return listen.call(this, handle, ...rest.filter((argument) => typeof argument === "function"));
};
