// As much of third_party/preact as the page uses. Strings only ever become text nodes and attribute values.
export function h(tag: string, properties: Properties | null, ...children: Child[]): Described;
export function render(children: Child, parent: Element): void;
