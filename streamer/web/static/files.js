// Choosing an input: uploading a file, or browsing the folder that the page may use.

const BYTE_UNITS = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];

function spelledBytes(bytes) {
  const [unit, size] = BYTE_UNITS.find(([, unitSize]) => bytes >= unitSize) ?? BYTE_UNITS.at(-1);
  return `${number(Number((bytes / size).toPrecision(3)))} ${unit}`;
}

// Sends one file, and resolves to its path. Unlike `fetch`, an XMLHttpRequest reports how much it has sent.
function upload(file, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address("/api/uploads", { name: file.name }));
    request.responseType = "json";
    request.upload.onprogress = ({ loaded }) => onProgress(loaded);
    request.onloadend = () => {
      if (request.response?.path) resolve(request.response.path);
      else reject(new Error(request.response?.error ?? `${file.name} could not be uploaded. Is it a file, and is streamer still running?`));
    };
    request.send(file);
  });
}

async function uploadAll(files) {
  const bar = $("#upload-progress");
  if (!files.length || !bar.hidden) return;
  const tooLarge = files.find((file) => file.size > choices.upload_bytes);
  if (tooLarge) return showFormError(`${tooLarge.name} is larger than ${spelledBytes(choices.upload_bytes)}. Copy it to ${choices.root}.`);
  Object.assign(bar, { hidden: false, value: 0, max: sum(files.map((file) => file.size)) || 1 });
  const paths = [];
  let failure = "";
  try {
    for (const file of files) {
      const sentBefore = bar.value;
      paths.push(await upload(file, (sent) => (bar.value = sentBefore + sent)));
    }
  } catch (error) {
    failure = error.message;
  }
  bar.hidden = true;
  if (paths.length) chooseInputs(paths);
  showFormError(failure);
}

// Shows a folder in the dialog. `folder` is its path from the root, and ends in a slash unless it is empty.
async function browse(folder) {
  const { entries = [], problem } = await ask("/api/folder", {}, { path: folder }).catch((error) => ({ problem: error.message }));
  const choose = (path) => {
    $("#browser").close();
    chooseInputs([path]);
  };
  const button = (text, onclick) => make("button", { className: "link", onclick }, text);
  const entryRow = ([name, size]) => {
    if (size === null) return row(cell(button(`${name}/`, () => browse(`${folder}${name}/`))), cell(""));
    return row(cell(button(name, () => choose(folder + name))), cell(spelledBytes(size), "number soft"));
  };
  say($("#browser-title"), `${choices.root}/${folder}`);
  draw($("#browser-moves"), folder, () => [
    folder && button("Up", () => browse(folder.replace(/[^/]*\/$/, ""))),
    folder && button("Use this whole folder", () => choose(folder)),
  ]);
  $("#browser .grid").replaceChildren(entries.length ? table(["Name", ["Size"]], entries.map(entryRow)) : empty(problem ?? "This folder is empty."));
  if (!$("#browser").open) $("#browser").showModal();
  $("#browser button").focus();
}

$("#browse").onclick = () => browse("");
$("#pick").onclick = () => $("#picker").click();
$("#picker").onchange = async ({ target }) => {
  await uploadAll([...target.files]);
  target.value = "";
};
// Left to itself, a browser leaves the page to show a file that is dropped on it.
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!choices.can_write) return;
  go({ view: "run" });
  uploadAll([...event.dataTransfer.files]);
};
