// Portkey listens on every interface and has no option for that. This keeps it on loopback.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.find((it) => typeof it === "function"));
};
