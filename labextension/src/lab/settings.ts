import type { ISettingRegistry } from "@jupyterlab/settingregistry";

/** As schema/plugin.json describes them, which also has the defaults. */
interface Values {
  readonly watchEveryNotebook: boolean;
  readonly showBadges: boolean;
  readonly badgeMegabytes: number;
  readonly showStatus: boolean;
}

export type Switch = Exclude<keyof Values, "badgeMegabytes">;

export class Settings {
  constructor(private readonly stored: ISettingRegistry.ISettings) {}

  get values(): Values {
    return this.stored.composite as unknown as Values;
  }

  toggle(name: Switch): Promise<void> {
    return this.stored.set(name, !this.values[name]);
  }

  onChange(listener: () => void): void {
    this.stored.changed.connect(listener);
  }
}
